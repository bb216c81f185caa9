"""Preparing and reading TensorFlow Datasets' image sets, without TensorFlow.

Its records can only be read in order, so a set's encoded images are copied once into a zip with a
labels.csv, which is a source like any other.
"""

import contextlib
import hashlib
import io
import os
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from pyarrow import parquet
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.proto import tf_example_pb2

from msfd_jax.data.images import is_image
from msfd_jax.data.tables import SPLIT_NAMES
from msfd_jax.errors import InputError
from msfd_jax.files import staged, write_rows


class _EncodedImages(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Stores images as they are encoded. TFDS's own builders decode them, which needs TensorFlow."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, name: str, data_dir: Path, labels: Sequence[str], images: Iterable[tuple[str, bytes]]):
        self.name, self._labels, self._images = name, labels, images
        super().__init__(data_dir=data_dir, file_format="parquet")  # needs neither TensorFlow nor Linux

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=sorted(set(self._labels))),
            "filename": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for key, (label, (filename, content)) in enumerate(zip(self._labels, self._images, strict=True)):
            yield key, {"image": content, "label": label, "filename": filename}


def prepare(name: str, data_dir: Path, labels: Sequence[str], images: Iterable[tuple[str, bytes]]) -> Any:
    """Prepares labels and (file name, encoded image) pairs as a set, and returns its builder."""
    builder = _EncodedImages(name, data_dir, labels, images)
    with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


def find_prepared(name: str, folder: Path, known: Iterable[str]) -> Path:
    """A zip, in `folder`, of a set that the user has prepared with TFDS."""
    try:
        builder = read_only_builder.builder_from_files(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
    except (tfds.core.DatasetNotFoundError, ValueError, ImportError) as error:
        raise InputError(
            f"tfds:{name} is not one of {', '.join(known)}, nor prepared in TFDS_DATA_DIR (by default "
            "~/tensorflow_datasets). Check the name, or prepare it with `tfds build`."
        ) from error
    files = sorted((str(path), path.stat().st_mtime_ns) for path in Path(builder.data_dir).iterdir())
    archive = folder / f"{builder.name}-{hashlib.sha256(ascii(files).encode()).hexdigest()[:16]}.zip"
    if not archive.exists():
        write_zip(builder, archive)
    return archive


def write_zip(builder: Any, archive: Path) -> None:
    """Copies a prepared set's labelled images, with its splits if it has several."""
    features = builder.info.features
    image, label = (_feature(builder, kind) for kind in (tfds.features.Image, tfds.features.ClassLabel))
    if features[image].np_dtype == np.float32:
        raise InputError(f"tfds:{builder.name} packs floats into PNG files. Save its images as TIFF instead.")
    splits = [split for split in builder.info.splits if split in SPLIT_NAMES] or list(builder.info.splits)[:1]
    rows: dict[str, tuple[str, ...]] = {}
    with staged(archive) as draft, zipfile.ZipFile(draft, "w") as output:
        for split in splits:
            given = (split,) * (len(splits) > 1)
            for index, record in enumerate(_records(builder, split)):
                fields = tf_example_pb2.Example.FromString(record).features.feature
                if (number := fields[label].int64_list.value[0]) < 0:  # TFDS's mark of a withheld label
                    continue
                class_name = features[label].int2str(number)
                folder = PurePosixPath(*given, re.sub(r"^\.|[/\\]", "_", class_name))
                filename = b"".join(fields["filename"].bytes_list.value).decode(errors="replace")
                path = str(folder / re.split(r"[/\\]", filename)[-1])
                if not is_image(path) or path in rows:
                    path = str(folder / f"record-{index:07}.png")  # whatever its format: content decides
                output.writestr(path, fields[image].bytes_list.value[0])
                rows[path] = (path, class_name, *given)
        write_rows(table := io.StringIO(), ("path", "label", "split")[: 2 + (len(splits) > 1)], rows.values())
        output.writestr("labels.csv", table.getvalue())


def _feature(builder: Any, kind: type) -> str:
    """The key of the set's one feature of a kind, or else of the supervised or usually named one."""
    keys = [key for key, feature in builder.info.features.items() if isinstance(feature, kind)]
    if len(keys) > 1:
        keys = [key for key in keys if key in (builder.info.supervised_keys or ("image", "label"))]
    if len(keys) != 1:
        raise InputError(f"tfds:{builder.name} has no single {kind.__name__} feature. Choose another set.")
    return keys[0]


def _records(builder: Any, split: str) -> Iterator[bytes]:
    match getattr(builder.info.file_format, "value", "tfrecord"):
        case "tfrecord":
            for path in builder.info.splits[split].filepaths:
                yield from _tfrecords(Path(path))
        case "parquet":
            for path in builder.info.splits[split].filepaths:
                for batch in parquet.ParquetFile(str(path)).iter_batches(64):
                    yield from batch[0].to_pylist()
        case _:
            yield from builder.as_data_source(
                split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
            )


def _tfrecords(path: Path) -> Iterator[bytes]:
    """Each record is an 8-byte length, a 4-byte checksum, the content and another checksum."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(12):
            if file.tell() + (length := int.from_bytes(header[:8], "little")) + 4 > size:
                raise InputError(f"{path} is truncated. Prepare the set again.")
            yield file.read(length + 4)[:-4]
