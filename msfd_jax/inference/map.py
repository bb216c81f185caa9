"""Classifying a whole scene, window by window, into a map, its picture and the area of each class."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from rasterio import Affine, MemoryFile
from rasterio.windows import Window
from tqdm import tqdm

from msfd_jax import files
from msfd_jax.data import ground
from msfd_jax.data.preprocessing import Preprocessing
from msfd_jax.data.scene import Box, Scene
from msfd_jax.data.scene_files import Paths, Tile, find_tiles, refusing_unreadable
from msfd_jax.errors import InputError
from msfd_jax.inference import map_files, map_windows
from msfd_jax.inference.classifier import Classifier
from msfd_jax.inference.map_legend import Legend
from msfd_jax.inference.map_picture import Picture
from msfd_jax.inference.map_windows import Axis
from msfd_jax.inference.prefetch import prefetched

log = logging.getLogger(__name__)

# A much finer scene is thinned, from its overviews if it has any, to 3 to 6 pixels along each of the model's.
_OVERSAMPLING = 3


@dataclasses.dataclass(frozen=True)
class MapSummary:
    """What a map holds. Areas are square metres on the ground."""

    areas: dict[str, float]
    unsure_area: float  # under `min_confidence`
    windows: int


@dataclasses.dataclass(frozen=True)
class _Block:
    box: Box  # of its cells
    areas: np.ndarray  # of the data in each cell, (rows, columns)
    valid: np.ndarray  # on the map's pixels
    windows: list[np.ndarray]  # prepared, one for each cell that has data


def map_scene(
    classifier: Classifier,
    scenes: Paths,
    output: str | os.PathLike[str],
    *,
    bands: Sequence[int] = (),
    overlap: float = 0.0,
    min_confidence: float = 0.0,
    ground_size: float | None = None,
) -> MapSummary:
    """Maps the files or folders of one survey into `output`, a GeoTIFF or GeoJSON file, and a PNG beside it.

    Args:
        bands: the scene's number, from 1, for each band that the model uses.
        overlap: the share of a window's side that the next window covers too.
        min_confidence: cells whose best probability is lower get no class.
        ground_size: metres per pixel of the training images, in place of what the model knows.
    """
    if not 0 <= overlap <= 0.9:
        raise InputError(f"--overlap is {overlap:g}. Give a share from 0 to 0.9.")
    if not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence is {min_confidence:g}. Give a probability from 0 to 1.")
    if ground_size is not None and not 0 < ground_size < math.inf:
        raise InputError(f"--ground-size is {ground_size:g}. Give metres per pixel, above 0.")
    output, card, tiles = Path(output), classifier.card, find_tiles(scenes)
    bands = _model_bands(tiles[0], card.preprocessing, bands)
    scene = Scene(tiles, bands)
    outputs = map_files.planned_outputs(output, scene)
    footprint = dataclasses.replace(card.footprint, ground_size=ground_size or card.footprint.ground_size)
    sides = map_windows.window_sides(scene, footprint)
    enough = max(_OVERSAMPLING * card.preprocessing.image_size, footprint.height, footprint.width)
    if (step := int(min(sides) // enough)) > 1:
        scene = Scene(tiles, bands, step)
    with refusing_unreadable(scene.name):
        across, down = map_windows.lay_out(scene, [side / scene.step for side in sides], overlap)
    log.info(
        "Mapping %s: %d×%d cells, by windows of %.1f×%.1f m.", scene.name, across.count, down.count,
        across.window * scene.pixel_size[0], down.window * scene.pixel_size[1],
    )  # fmt: skip

    legend, picture = Legend(classifier.class_names), Picture(scene)
    with contextlib.ExitStack() as stack:
        # The map is staged first, so that it gets its name last.
        drafts = {path: stack.enter_context(files.staged(path)) for path in outputs}
        # Compressed, a map takes a few bytes a cell. On a full disk GDAL would crash, or fail silently.
        raster = stack.enter_context(MemoryFile())
        stack.enter_context(scene)
        summary = _classify(classifier, scene, across, down, min_confidence, legend, picture, raster)
        picture.draw(drafts[output.with_suffix(".png")], raster, legend, summary.areas, summary.unsure_area)
        map_files.write_map(raster, output, drafts, legend)
    log.info("Wrote %s.", ", ".join(map(str, outputs)))
    return summary


def _model_bands(tile: Tile, preprocessing: Preprocessing, chosen: Sequence[int]) -> Sequence[int]:
    """The scene's band for each band that the model uses."""
    count, used = tile.count - tile.alpha, len(preprocessing.bands)
    if tile.dtype != preprocessing.dtype:
        # This raises, and names both types.
        preprocessing.prepare(np.zeros((1, 1, count), tile.dtype), str(tile.path))
    if chosen and len(chosen) != used:
        raise InputError(f"--bands names {len(chosen)} and the model uses {used}. Name one for each of them.")
    if chosen or count == preprocessing.band_count:
        return chosen or preprocessing.bands
    if (count, preprocessing.band_count, tile.dtype) == (1, 3, "uint8"):  # grey, as `prepare` takes it
        return (1,) * used
    way_out = f"Choose them with --bands {','.join(map(str, range(1, used + 1)))}."
    if used != preprocessing.band_count:
        way_out = (
            f"Say with --bands which ones stand for its bands {', '.join(map(str, preprocessing.bands))}."
        )
    raise InputError(
        f"{tile.path} has {count} band{'s' * (count != 1)} and the model takes {preprocessing.band_count}. "
        + (way_out if count >= used else "Give a scene with the bands of the training images.")
    )


def _classify(
    classifier: Classifier,
    scene: Scene,
    across: Axis,
    down: Axis,
    min_confidence: float,
    legend: Legend,
    picture: Picture,
    raster: MemoryFile,
) -> MapSummary:
    """Writes every cell's class and confidence to `raster`."""
    used = len(scene.bands)  # Reading has picked the bands already.
    preprocessing = dataclasses.replace(
        classifier.card.preprocessing, bands=tuple(range(1, used + 1)), band_count=used
    )
    read = functools.partial(_read_block, scene, across, down, preprocessing, picture)
    blocks = map_windows.blocks(scene, across, down)
    x, y = across.map_pixel, down.map_pixel
    shape = -(-scene.height // y), -(-scene.width // x)
    areas, windows = np.zeros(legend.nodata + 1), 0
    with (
        map_files.create_raster(
            raster, shape, scene.crs, scene.transform @ Affine.scale(x, y), legend
        ) as out,
        tqdm(total=sum(len(c) * len(r) for c, r in blocks), unit=" cells", disable=None, leave=False) as bar,
        contextlib.closing(prefetched(read, blocks)) as stream,
    ):
        for block, probabilities in _predicted(classifier, stream, bar):
            confidence, filled = probabilities.max(axis=1), block.areas > 0
            classes = np.where(confidence >= min_confidence, probabilities.argmax(axis=1), legend.nodata)
            np.add.at(areas, classes, block.areas[filled])
            windows += len(classes)
            cells = np.zeros((2, *filled.shape), legend.dtype)
            cells[:, filled] = classes, np.rint(100 * confidence)
            height, width = block.valid.shape
            pixels = cells.repeat(across.cell // x, axis=2).repeat(down.cell // y, axis=1)[:, :height, :width]
            place = Window(block.box[0] // x, block.box[1] // y, width, height)
            out.write(np.where(block.valid, pixels, legend.nodata), window=place)
    if not windows:
        raise InputError(f"{scene.name} holds only nodata. Check its nodata value, mask and alpha band.")
    return MapSummary(dict(zip(legend.names, areas.tolist(), strict=False)), float(areas[-1]), windows)


def _read_block(
    scene: Scene,
    across: Axis,
    down: Axis,
    preprocessing: Preprocessing,
    picture: Picture,
    cells: tuple[range, range],
) -> _Block:
    columns, rows = cells
    lefts, tops = [across.window_start(c) for c in columns], [down.window_start(r) for r in rows]
    pixels, valid = scene.read((lefts[0], tops[0], lefts[-1] + across.window, tops[-1] + down.window))

    def part(box: Box) -> tuple[np.ndarray, np.ndarray]:
        inside = np.s_[box[1] - tops[0] : box[3] - tops[0], box[0] - lefts[0] : box[2] - lefts[0]]
        return pixels[inside], valid[inside]

    (left, right), (top, bottom) = across.span(columns), down.span(rows)
    own_pixels, own_valid = part((left, top, right, bottom))
    picture.add(left, top, own_pixels, own_valid)
    areas = _counts(own_valid, down.cell, across.cell).astype(float)
    windows = []
    for row, column in np.argwhere(areas):
        box = lefts[column], tops[row], lefts[column] + across.window, tops[row] + down.window
        windows.append(preprocessing.prepare(map_windows.completed(scene, box, *part(box)), scene.name))
    if windows:
        row, column = np.nonzero(areas)
        x, y = left + column * across.cell, top + row * down.cell
        centres = (x + np.minimum(x + across.cell, right)) / 2, (y + np.minimum(y + down.cell, bottom)) / 2
        with refusing_unreadable(scene.name):
            areas[row, column] *= ground.pixel_areas(scene.crs, scene.transform, *centres)
    covered = _counts(own_valid, down.map_pixel, across.map_pixel) > 0
    return _Block((left, top, right, bottom), areas, covered, windows)


def _counts(valid: np.ndarray, height: int, width: int) -> np.ndarray:
    """The number of valid pixels in each cell of a grid. The last cells may be cut short."""
    rows, columns = np.arange(0, valid.shape[0], height), np.arange(0, valid.shape[1], width)
    if height == width == 1:
        return valid
    if valid.all():
        return np.outer(np.diff(rows, append=valid.shape[0]), np.diff(columns, append=valid.shape[1]))
    return np.add.reduceat(np.add.reduceat(valid, columns, axis=1, dtype=np.int32), rows, axis=0)


def _predicted(
    classifier: Classifier, blocks: Iterable[_Block], bar: tqdm
) -> Iterator[tuple[_Block, np.ndarray]]:
    """Each block that has windows, with their probabilities. Batches run across blocks, so all are full."""
    waiting: collections.deque[_Block] = collections.deque()

    def windows() -> Iterator[np.ndarray]:
        for block in blocks:
            bar.update(block.areas.size)
            if block.windows:
                waiting.append(block)
                yield from block.windows

    rows = (row for _, row in classifier.stream(lambda window: window, windows()))
    for first in rows:
        block = waiting.popleft()
        yield block, np.stack([first, *itertools.islice(rows, len(block.windows) - 1)])
