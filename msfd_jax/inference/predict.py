"""Classifying files and folders into a table."""

import itertools
import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from msfd_jax import files
from msfd_jax.data.images import SUFFIXES, find_images
from msfd_jax.errors import InputError
from msfd_jax.inference.classifier import Classifier
from msfd_jax.inference.model_folder import is_run

log = logging.getLogger(__name__)

HEADER = ("path", "prediction", "confidence")


def predict_files(classifier: Classifier, inputs: Iterable[Path], output: Path | None = None) -> None:
    """Writes a CSV row for each image to `output`, or to standard output.

    One bad file does not cost a long job: it gets a warning and no row, and an error follows the last row.
    """
    paths = [image for path in inputs for image in _images(path)]
    if output:
        _check_output(output, paths)
    errors: list[str] = []

    def rows() -> Iterator[tuple[str, str, float]]:
        quiet = len(paths) <= classifier.batch_size or (not output and sys.stdout.isatty())
        progress = tqdm(paths, unit=" images", disable=quiet or None, leave=False)
        for path, probabilities in classifier.predict_each(progress, errors.append):
            name = str(path).encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
            yield name, classifier.class_names[probabilities.argmax()], round(float(probabilities.max()), 4)

    table = rows()
    if (first := next(table, None)) is None:
        raise InputError(min(errors))
    if output:
        files.write_csv(output, HEADER, itertools.chain([first], table))
        log.info("Wrote %s.", output)
    else:
        files.write_rows(sys.stdout, HEADER, itertools.chain([first], table))
    for message in sorted(errors):
        log.warning("%s", message)
    if errors:
        raise InputError(
            f"{len(errors):,} of {len(paths):,} images could not be used. The others have their rows."
        )


def _images(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give images, or folders of them.")
    if not (images := find_images(path) if path.is_dir() else [path]):
        raise InputError(f"{path} holds no images. Give a folder with {', '.join(SUFFIXES)} files.")
    return images


def _check_output(output: Path, images: Iterable[Path]) -> None:
    if output.exists() and any(image.exists() and output.samefile(image) for image in images):
        raise InputError(f"{output} is one of the inputs. Choose another --output.")
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"{output} cannot be the table. Give a file name that ends in .csv.")
    if output.name in ("splits.csv", "predictions.csv") and is_run(output.parent):
        raise InputError(f"{output} belongs to a training run. Choose another --output.")
