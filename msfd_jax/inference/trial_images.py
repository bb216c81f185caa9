"""Finding images to calibrate an int8 model on, and to try it on. A run's test images are never read."""

import dataclasses
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from msfd_jax import files
from msfd_jax.data.dataset import load_examples
from msfd_jax.data.images import find_images, read_image
from msfd_jax.data.tables import read_table
from msfd_jax.errors import InputError
from msfd_jax.inference.model_folder import ModelCard, run_config
from msfd_jax.inference.value_check import balanced_sample

log = logging.getLogger(__name__)

CALIBRATION_IMAGES, MOST_IMAGES = 128, 2000


@dataclasses.dataclass(frozen=True)
class TrialImages:
    calibration: np.ndarray  # prepared pixels
    read: Callable[[np.ndarray], np.ndarray]  # from indices to prepared pixels
    trial: np.ndarray  # indices for `read`
    labels: np.ndarray | None = None  # of `trial`, if those are validation images


def choose_images(card: ModelCard, model: Path, given: str | None) -> TrialImages:
    """The images of the run that holds the folder `model`, from `given` if they have moved; else others."""
    if (config := run_config(model)) is not None:
        try:
            return _from_run(card, given or config["data"]["source"], model.resolve().parent / "splits.csv")
        except (InputError, FileNotFoundError) as error:
            cause = str(error).partition(". ")[0]
            if not given:
                raise InputError(
                    f"The run's data cannot be read: {cause}. Give its new place, or any folder of typical "
                    "images, with --images."
                ) from error
            log.info("%s is not the run's data, so it is read without labels.", given)
    if not given:
        raise InputError(f"{model} is not in a run folder. Give a folder of typical images with --images.")
    if not (paths := _spread(find_images(given)) if Path(given).is_dir() else []):
        raise InputError(f"{given} is neither the run's data nor a folder of images. Correct --images.")

    def read(indices: np.ndarray) -> np.ndarray:
        return np.stack([card.preprocessing.prepare(read_image(paths[i]), str(paths[i])) for i in indices])

    calibration = balanced_sample(np.zeros(len(paths), int), CALIBRATION_IMAGES)
    return TrialImages(read(calibration), read, np.arange(len(paths)))


def _from_run(card: ModelCard, source: str, splits: Path) -> TrialImages:
    rows = read_table(splits.read_bytes(), str(splits), ("path", "split")).values()
    train, val = (
        set(_spread([r["path"] for r in rows if r["split"] == split])) for split in ("train", "val")
    )
    wanted = train | val
    with tempfile.TemporaryDirectory() as scratch:  # so that only the wanted images are decoded
        listing = [(row["path"], "train" if row["path"] in wanted else "test") for row in rows]
        files.write_csv(sample := Path(scratch, splits.name), ("path", "split"), listing)
        examples, names = load_examples(source, card.preprocessing, splits=str(sample), split="train")
    held_out = np.array([path in val for path in examples.paths])
    if held_out.all():
        raise InputError(f"{source} holds none of the training images. Correct --images.")
    learned, trial = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    calibration = examples.pixels(learned[balanced_sample(examples.labels[learned], CALIBRATION_IMAGES)])
    if not len(trial):
        return TrialImages(calibration, examples.pixels, learned)
    return TrialImages(calibration, examples.pixels, trial, card.class_indices(names)[examples.labels[trial]])


def _spread(items: list) -> list:
    """At most `MOST_IMAGES` of the items, from all through the list."""
    return items[:: len(items) // MOST_IMAGES + 1]
