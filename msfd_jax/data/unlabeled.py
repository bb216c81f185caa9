"""Imagery without labels, as chips like the labelled ones, and none that could give away a held-out image."""

import dataclasses
import functools
import math
from collections.abc import Collection
from pathlib import Path

import numpy as np
from rasterio import Affine

from msfd_jax.data import blocks
from msfd_jax.data.cache import cached_records
from msfd_jax.data.examples import Examples, decode_examples
from msfd_jax.data.images import decode, is_hidden, is_image
from msfd_jax.data.preprocessing import Footprint, Preprocessing
from msfd_jax.data.scene import MIN_WINDOW, Box, Scene, fill_gaps
from msfd_jax.data.scene_files import DRIVERS, find_tiles, is_map, refusing_unreadable
from msfd_jax.data.sources import Item, Source
from msfd_jax.data.storage import Folder
from msfd_jax.data.tables import list_names
from msfd_jax.errors import InputError

MAX_WINDOWS = 100_000  # Past this, an even sample of them is cut.
LEAST_DATA = 0.9  # of a window
# An image without coordinates is taken whole, up to this many times a labelled image's side.
LARGEST_IMAGE = 4


@dataclasses.dataclass(frozen=True)
class Known:
    """What is known of the labelled set."""

    preprocessing: Preprocessing
    footprint: Footprint
    training_hashes: Collection[str]
    held_hashes: Collection[str]
    held_outlines: np.ndarray | None


def load_unlabeled(name: str, known: Known) -> tuple[Examples, str]:
    """The usable images and windows of scenes in a file or folder, and what was left out, in words."""
    source = _list(name)
    scene_at = functools.lru_cache(maxsize=32)(lambda file: _open_scene(source.storage.location / file))
    boxes, outlines = _lay_out(source, known.footprint)
    blank = np.zeros((1, 1, known.preprocessing.band_count), known.preprocessing.dtype)
    largest = LARGEST_IMAGE * max(known.footprint.height, known.footprint.width)

    def read(item: Item) -> np.ndarray:
        if item in boxes:
            with_gaps, valid = scene_at(item.file).read(boxes[item])
            return fill_gaps(with_gaps, valid) if valid.mean() >= LEAST_DATA else blank
        if max((image := decode(source.read(item), source.locate(item))).shape[:2]) > largest:
            raise InputError(
                f"{source.locate(item)} is far larger than the labelled images, and has no coordinates to "
                "cut it by. Georeference it, or cut it into images like them."
            )
        return image

    examples = decode_examples(source, source.items, ("",), known.preprocessing, read)
    touching = np.zeros(len(examples), bool)
    if known.held_outlines is not None:
        touching[blocks.overlapping(outlines, known.held_outlines)] = True
    first = {digest: index for index, digest in reversed(list(enumerate(examples.hashes)))}
    reasons = {
        "lack data": (examples.facts("shape") == 1).all(1),
        "repeat a validation or test image": [digest in known.held_hashes for digest in examples.hashes],
        "overlap a validation or test chip": touching,
        "repeat a training image": [
            digest in known.training_hashes or first[digest] != index
            for index, digest in enumerate(examples.hashes)
        ],
    }
    kept, dropped = np.ones(len(examples), bool), []
    for reason, applies in reasons.items():
        if count := np.count_nonzero(kept & applies):
            dropped.append(f"{count:,} that {reason}")
        kept &= np.logical_not(applies)
    text = f"; left out {', '.join(dropped)}" * bool(dropped)
    if not kept.any():
        raise InputError(f"data.unlabeled, {name}, adds no image{text}. Give other imagery, or none.")
    if boxes and known.held_outlines is None:
        text += "; the labelled images have no coordinates, so their overlap with these is not checked"
    text += "".join(f"; {heading.lower()}: {note}" for heading, note in source.notes)
    return examples.select(np.flatnonzero(kept)), f"{kept.sum():,} from {name}{text}"


def _list(name: str) -> Source:
    if not (path := Path(name).expanduser()).exists():
        raise InputError(f"data.unlabeled, {name}, does not exist. Give a folder of images, or a scene.")
    source = Source(name, Folder(path if path.is_dir() else path.parent))
    for file in sorted(source.storage.paths()) if path.is_dir() else [path.name]:
        if is_image(file) or (file.lower().endswith(tuple(DRIVERS)) and not is_hidden(Path(file).name)):
            source.items.append(Item(file, "", file))
    # Earlier maps are passed over, and so are their pictures.
    rasters = (Path(item.file) for item in source.items if item.file.lower().endswith(tuple(DRIVERS)))
    maps = {file.with_suffix("") for file in rasters if is_map(source.storage.location / file)}
    source.items = [item for item in source.items if Path(item.file).with_suffix("") not in maps]
    if not source.items:
        raise InputError(f"data.unlabeled, {name}, holds no images. Give a folder of images, or a scene.")
    return source


def _open_scene(path: Path) -> Scene:
    return Scene(find_tiles([path]))


def _lay_out(source: Source, footprint: Footprint) -> tuple[dict[Item, Box], np.ndarray]:
    """Replaces each georeferenced file of `source` by its windows. Gives their boxes, and all outlines."""

    def measure(item: Item, record: np.ndarray) -> None:
        try:
            scene = _open_scene(source.storage.location / item.file)
        except InputError:
            if is_image(item.file):
                return  # It has no coordinates, or a fault that decoding will name.
            raise
        record["size"], record["window"] = (scene.width, scene.height), footprint.sides(scene.pixel_size)
        record["transform"], record["crs"] = scene.transform[:6], scene.crs.to_wkt().encode()

    layout = np.dtype([("size", "i8", 2), ("window", "f8", 2), ("transform", "f8", 6), ("crs", "S4096")])
    rasters = [item for item in source.items if item.file.lower().endswith(tuple(DRIVERS))]
    facts = cached_records(source, rasters, layout, repr(footprint), measure, "Locating").facts
    scenes = {item: fact for item, fact in zip(rasters, facts, strict=True) if fact["size"].all()}
    # A file that fills three quarters of a window's side counts as one.
    counts = {item: (fact["size"] / fact["window"] + 0.25).astype(int) for item, fact in scenes.items()}
    every = math.ceil(sum(map(math.prod, counts.values())) / MAX_WINDOWS)
    source.items = [item for item in source.items if item not in scenes]
    boxes: dict[Item, Box] = {}
    outlines, passed = [np.full((len(source.items), 4, 2), np.nan)], 0
    for item, fact in scenes.items():
        if fact["window"].min() < MIN_WINDOW:
            raise InputError(
                f"{source.locate(item)} is too coarse: a labelled image covers {fact['window'][0]:.2g} "
                "of its pixels across. Check data.ground_size, or remove the file."
            )
        if not (total := math.prod(counts[item])):
            continue
        sides = np.minimum(np.rint(fact["window"]), fact["size"] // counts[item]).astype(int)
        rows, columns = np.divmod(np.arange(-passed % every, total, every), counts[item][0])
        starts, passed = np.column_stack([columns, rows]) * sides, passed + total
        cut = np.hstack([starts, starts + sides])
        boxes |= {item._replace(path=f"{item.file} at {box}"): tuple(box) for box in cut.tolist()}
        with refusing_unreadable(source.locate(item)):
            outlines.append(blocks.outline_boxes(fact["crs"].decode(), Affine(*fact["transform"]), cut))
    source.items += boxes
    if slivers := [item.file for item, count in counts.items() if not count.all()]:
        text = f"{len(slivers):,} are smaller than a labelled image on the ground: {list_names(slivers)}"
        if not source.items:
            raise InputError(f"Of the files of data.unlabeled, {text}. Check data.ground_size.")
        source.note("Scenes left out", text)
    return boxes, np.concatenate(outlines)
