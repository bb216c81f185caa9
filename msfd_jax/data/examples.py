"""Decoded images, kept on disk."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from msfd_jax.data import survey
from msfd_jax.data.cache import Records, cached_records
from msfd_jax.data.images import decode, pixel_hash
from msfd_jax.data.preprocessing import Preprocessing
from msfd_jax.data.sources import Item, Source


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Examples:
    """Images, sorted by path, whose pixels stay on disk until they are asked for."""

    paths: tuple[str, ...]
    labels: np.ndarray
    hashes: tuple[str, ...]  # of the source pixels, before bands are picked and resized
    _records: Records
    _rows: np.ndarray

    def __len__(self) -> int:
        return len(self.paths)

    def pixels(self, indices: np.ndarray | Sequence[int]) -> np.ndarray:
        """A copy of some images, prepared but not scaled, as (N, size, size, bands)."""
        return self._records.pixels(self._rows[np.asarray(indices, np.intp)])

    def facts(self, name: str) -> np.ndarray:
        """What decoding noted of each image: its "shape" or its "figures"."""
        return self._records.facts[name][self._rows]

    def select(self, indices: np.ndarray | Sequence[int]) -> "Examples":
        """Some of the examples."""
        chosen = np.asarray(indices, np.intp)
        paths, hashes = (tuple(column[index] for index in chosen) for column in (self.paths, self.hashes))
        return Examples(paths, self.labels[chosen], hashes, self._records, self._rows[chosen])


def decode_examples(
    source: Source,
    items: Sequence[Item],
    class_names: Sequence[str],
    preprocessing: Preprocessing,
    read: Callable[[Item], np.ndarray] | None = None,
) -> Examples:
    """`read` gives an item's raw pixels, where they are not its whole file's. Its path then names them."""

    def fill(item: Item, record: np.ndarray) -> None:
        name = source.locate(item)
        image = read(item) if read else decode(source.read(item), name)
        record["pixels"] = pixels = preprocessing.prepare(image, name)
        record["figures"] = survey.measure(pixels)
        record["hash"], record["shape"] = pixel_hash(image), image.shape[:2]

    side, bands = preprocessing.image_size, preprocessing.bands
    fields = [
        ("pixels", preprocessing.dtype, (side, side, len(bands))),
        ("figures", "f8", (5, len(bands))),
        ("hash", "S32"),
        ("shape", "i4", (2,)),
    ]
    settings = f"{bands} of {preprocessing.band_count}" + "".join(item.path for item in items if read)
    records = cached_records(source, items, np.dtype(fields, align=True), settings, fill, "Decoding")
    numbers = {name: number for number, name in enumerate(class_names)}
    labels = np.array([numbers[item.label] for item in items], np.int32)
    hashes = tuple(digest.decode() for digest in records.facts["hash"])
    return Examples(tuple(item.path for item in items), labels, hashes, records, np.arange(len(items)))
