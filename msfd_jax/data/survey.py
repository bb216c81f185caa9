"""What a set's images are like: their type, size and statistics, and all of that in words."""

import heapq
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from msfd_jax.data.images import LimitError, decode, is_tiff, open_raster
from msfd_jax.data.preprocessing import Footprint, Preprocessing, has_transparency
from msfd_jax.data.sources import MAX_CLASSES, Item, Source
from msfd_jax.data.splits import SPLITS, shuffle_key
from msfd_jax.data.tables import list_names
from msfd_jax.errors import InputError

SCALINGS = ("standard", "unit")
_SAMPLE = 15


def choose_sample(items: Sequence[Item], splits: np.ndarray) -> list[Item]:
    """A few images that are not for testing, and that seldom change when the others do."""
    known = itertools.compress(items, np.isin(splits, ["train", "val"]))
    return heapq.nsmallest(_SAMPLE, known, key=lambda item: shuffle_key(item, "sample"))


def inspect(
    source: Source, sample: Sequence[Item], sizes: Sequence[int], bands: Sequence[int]
) -> tuple[Preprocessing, list[Footprint]]:
    """The preprocessing that suits most of the sample, without its scaling, and the sample's footprints."""
    kinds, footprints = [], []
    for item in sample:
        try:
            image = decode(content := source.read(item), source.locate(item))
        except LimitError:
            raise
        except (InputError, OSError):  # decoding the whole set names them all
            continue
        kinds.append((image.dtype.name, image.shape[2], has_transparency(image)))
        footprints.append(Footprint(image.shape[0], image.shape[1], _ground_size(content)))
    if not kinds:
        return Preprocessing(1, (1, 2, 3), 3, "uint8", (), (), (), ()), []

    dtype, count = statistics.mode(kind[:2] for kind in kinds)
    grey_among_colour = (dtype, count) == ("uint8", 1) and ("uint8", 3, False) in kinds
    rgba = (dtype, count) == ("uint8", 4) and ("uint8", 4, False) not in kinds and 4 not in bands
    if grey_among_colour or rgba:
        count = 3
    if not all(1 <= band <= count for band in bands):
        raise InputError(
            f"data.bands is {','.join(map(str, bands))}, and the images in {source.name} have {count}. "
            f"Choose bands from 1 to {count}."
        )
    usual = statistics.median_low(round(math.sqrt(chip.height * chip.width)) for chip in footprints)
    size = min(max(usual, sizes[0]), sizes[1])
    return Preprocessing(size, tuple(bands or range(1, count + 1)), count, dtype, (), (), (), ()), footprints


def _ground_size(content: bytes) -> float | None:
    if not is_tiff(content):
        return None
    from msfd_jax.data.ground import pixel_size

    with open_raster(content) as raster:
        sides = pixel_size(raster)
    return float(f"{math.sqrt(sides[0] * sides[1]):.6g}") if sides else None


def typical_footprint(source: Source, footprints: Sequence[Footprint], ground_size: float) -> Footprint:
    """The chip of median extent. A `ground_size` above 0 overrides any georeferencing."""
    if ground_size:
        footprints = [Footprint(chip.height, chip.width, ground_size) for chip in footprints]
    chips = [chip for chip in footprints if chip.ground_size] or footprints
    sides = [math.sqrt(chip.height * chip.width) * (chip.ground_size or 1) for chip in chips]
    if chips[0].ground_size and max(sides) > 2 * min(sides):
        source.note(
            "Mixed scales", f"chips cover {min(sides):.4g} to {max(sides):.4g} m; maps use the median"
        )
    return chips[sides.index(statistics.median_low(sides))]


def measure(pixels: np.ndarray) -> np.ndarray:
    """For each band of an image, without its NaNs: count, sum, sum of squares, minimum and maximum."""
    figures = np.empty((5, pixels.shape[2]))
    for band in range(pixels.shape[2]):
        values = pixels[..., band].astype(np.float64).ravel()
        if pixels.dtype.kind == "f":
            values = values[~np.isnan(values)]
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        figures[:, band] = len(values), values.sum(), np.einsum("i,i", values, values), low, high
    return figures


def fit_scaling(unscaled: Preprocessing, figures: np.ndarray, scaling: str) -> Preprocessing:
    """Completes `unscaled` from what `measure` found in each training image."""
    count, total, squares = figures[:, :3].sum(0)
    if blank := [str(band) for band, values in zip(unscaled.bands, count, strict=True) if not values]:
        raise InputError(
            f"Band {', '.join(blank)} is NaN in every training image. Set data.bands without it."
        )
    low, high = figures[:, 3].min(0), figures[:, 4].max(0)
    mean = total / count
    deviation = np.sqrt(np.maximum(squares / count - mean**2, 0)) * (high > low)
    if scaling == "standard":
        offset, divisor = mean, deviation
    elif unscaled.dtype == "uint8":
        offset, divisor = np.zeros_like(mean), np.full_like(mean, 255)
    else:
        offset, divisor = low, high - low
    divisor = np.where(divisor > 0, divisor, 1)
    columns = (tuple(column.tolist()) for column in (offset, divisor, mean, deviation))
    return Preprocessing(unscaled.image_size, unscaled.bands, unscaled.band_count, unscaled.dtype, *columns)


def check_classes(source: Source, splits: np.ndarray) -> None:
    """Refuses classes that cannot be learnt, and names those that will not be scored."""
    labels = np.array([item.label for item in source.items], object)
    present = {split: set(labels[splits == split]) for split in SPLITS}
    if untrained := sorted(set(labels) - present["train"]):
        raise InputError(
            f"{source.name} leaves no training images of {list_names(untrained, MAX_CLASSES)}. Add images "
            "that neither repeat nor overlap held-out ones, change data.splits, or remove the class."
        )
    for split in ("val", "test"):
        if present[split] and (absent := sorted(present["train"] - present[split])):
            names = list_names(absent, MAX_CLASSES)
            source.note(f"Classes without {split} images", f"too small to split, or not given any: {names}")


def describe_classes(items: Sequence[Item], splits: np.ndarray, kind: str) -> list[tuple[str, str]]:
    counts = Counter(item.label for item, split in zip(items, splits, strict=True) if split)
    shares = ", ".join(f"{np.count_nonzero(splits == split):,} {split}" for split in SPLITS)
    return [
        ("Images", f"{counts.total():,}: {shares}"),
        ("Split", kind),
        ("Classes", f"{len(counts)}: " + ", ".join(f"{name} ({counts[name]:,})" for name in sorted(counts))),
    ]


def describe_pixels(
    facts: np.ndarray, preprocessing: Preprocessing, footprint: Footprint
) -> list[tuple[str, str]]:
    sizes = Counter(map(tuple, facts["shape"].tolist())).most_common()
    listed = list_names((f"{width}×{height} ({count:,})" for (height, width), count in sizes), 4)
    side, bands, figures = preprocessing.image_size, preprocessing.bands, facts["figures"]
    values = f"{figures[:, 3].min():g} to {figures[:, 4].max():g}"
    if blank := 1 - figures[:, 0].mean() / side**2:
        values += f"; {100 * blank:.2g}% are NaN or nodata"
    used = "all" if bands == tuple(range(1, preprocessing.band_count + 1)) else ",".join(map(str, bands))
    return [
        ("Sizes", f"{listed}; the model takes {side}×{side}"),
        ("Bands", f"{preprocessing.band_count} of {preprocessing.dtype}, {used} used"),
        ("Values", values),
        ("Ground size", f"{footprint.ground_size:.3g} m a pixel" if footprint.ground_size else "unknown"),
    ]


def describe_duplicates(source: Source, hashes: Sequence[str]) -> list[tuple[str, str]]:
    counts, copies = Counter(hashes), defaultdict(list)
    for item, digest in zip(source.items, hashes, strict=True):
        if digest and counts[digest] > 1:
            copies[digest].append(item)

    def listed(sets: Sequence[list[Item]]) -> str:
        return list_names(
            " = ".join([item.path for item in same[:3]] + ["…"] * (len(same) > 3)) for same in sets
        )

    if disputed := [same for same in copies.values() if len({item.label for item in same}) > 1]:
        source.note("Conflicting labels", f"the same pixels are in different classes: {listed(disputed)}")
    repeats = sum(len(same) - 1 for same in copies.values())
    return [("Duplicates", f"{repeats:,}: {listed(list(copies.values()))}" if copies else "none")]
