"""Cutting labelled chips from scenes: one centred on each point, and a grid inside each polygon."""

import collections
import dataclasses
import itertools
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import rasterio
import shapely
from scipy import sparse
from tqdm import tqdm

from msfd_jax import files
from msfd_jax.data import images
from msfd_jax.data.chips_labels import Features, on_scene, read_features
from msfd_jax.data.scene import Scene, fill_gaps
from msfd_jax.data.scene_files import Paths, find_tiles
from msfd_jax.data.tables import list_names
from msfd_jax.errors import InputError

log = logging.getLogger(__name__)

MIN_SIZE, MAX_SIZE = 8, 2048
MAX_CHIPS = 1_000_000
MAX_NODATA = 0.05  # of a chip; it is filled from the pixels around it
_RESERVED = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)  # folder names, on Windows

# Why a feature gave no chip. One that met several of these is listed under the last.
NO_LABEL = "no label"
NO_SHAPE = "not a point or polygon"
OUTSIDE = "outside the scenes"
TOO_SMALL = "no room for a chip inside the polygon and the scenes; try a smaller --size, or points"
COVERED = "under a smaller polygon of another class, or one as large"
NODATA = f"over {MAX_NODATA:.0%} of the chip is nodata or past the scenes' edge"
REPEATED = "the same chip as an earlier feature"


@dataclasses.dataclass(frozen=True)
class Chip:
    feature: int  # its place in `Features`
    left: int
    top: int


@dataclasses.dataclass(frozen=True)
class ChipSummary:
    counts: dict[str, int]  # chips of each class
    groups: dict[str, int]  # groups of each class
    skipped: dict[str, list[int]]  # for each reason, the ids of the features that gave no chip


def cut_chips(
    scenes: Paths,
    labels: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    field: str,
    size: int,
    layer: str | None = None,
) -> ChipSummary:
    """Writes class folders of GeoTIFF chips, and `labels.csv`, to a new folder that is a `data.source`."""
    output = Path(output).resolve()
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"--size is {size}. Give a side in pixels, from {MIN_SIZE} to {MAX_SIZE}.")
    if output.exists() and (output.is_file() or any(output.iterdir()) or output.samefile(Path.cwd())):
        raise InputError(f"{output} is in use. Give --output a new folder.")
    tiles, features = find_tiles(scenes), read_features(Path(labels), field, layer)
    # Files in one coordinate system are one scene, so chips cross their seams, and none is reprojected.
    surveys = []
    while tiles:
        surveys.append(Scene([tile for tile in tiles if tile.crs == tiles[0].crs]))
        tiles = [tile for tile in tiles if tile.crs != tiles[0].crs]
    _check_alike(surveys, size)

    reasons = dict.fromkeys(range(len(features.ids)), OUTSIDE)
    rows: list[tuple[str, int]] = []
    links: list[tuple[int, int]] = []
    numbers: collections.Counter[int] = collections.Counter()
    dropped: collections.Counter[str] = collections.Counter()
    with files.staged(output) as draft:
        for scene in surveys:
            kept: dict[tuple[int, int], Chip] = {}
            with scene:
                planned = sorted(_plan(scene, features, size, reasons), key=lambda chip: chip.top // size)
                for chip in tqdm(planned, unit=" chips", disable=None, leave=False):
                    pixels, valid = scene.read((chip.left, chip.top, chip.left + size, chip.top + size))
                    if (chip.left, chip.top) in kept or valid.mean() < 1 - MAX_NODATA:
                        reasons[chip.feature] = REPEATED if (chip.left, chip.top) in kept else NODATA
                        dropped[reasons[chip.feature]] += 1
                        continue
                    kept[chip.left, chip.top] = chip
                    numbers[chip.feature] += 1
                    folder = _folder_name(features.labels[chip.feature])
                    path = f"{folder}/{features.ids[chip.feature]}_{numbers[chip.feature]}.tif"
                    _write_chip(draft / path, scene, chip, fill_gaps(pixels, valid))
                    rows.append((path, chip.feature))
            links += _overlaps(list(kept.values()), size)
        skipped = collections.defaultdict(list)
        for index in sorted(reasons.keys() - numbers.keys()):
            skipped[reasons[index]].append(features.ids[index])
        if not rows:
            causes = "; ".join(f"{len(ids):,}: {reason}" for reason, ids in skipped.items())
            advice = " Check its coordinate system." if OUTSIDE in skipped else ""
            raise InputError(f"No feature of {labels} gave a chip ({causes}).{advice}")
        _log_skipped(skipped, dropped)
        groups = _groups(links, features.ids)
        table = sorted((path, features.labels[index], f"feature {groups[index]}") for path, index in rows)
        files.write_csv(draft / "labels.csv", ("path", "label", "group"), table)

    names = sorted(set(features.labels) - {""})
    counts = collections.Counter(label for _, label, _ in table)
    group_counts = collections.Counter(label for label, _ in {row[1:] for row in table})
    if scarce := [name for name in names if group_counts[name] < 3]:
        log.warning(
            "Under 3 separate features gave chips of %s. Training, validation and test each need their own.",
            list_names(scarce),
        )
    return ChipSummary({n: counts[n] for n in names}, {n: group_counts[n] for n in names}, dict(skipped))


def _check_alike(surveys: Sequence[Scene], size: int) -> None:
    """Refuses scenes whose chips could not train one model."""
    first = surveys[0]
    images.check_file_size(size * size * len(first.bands) * np.dtype(first.dtype).itemsize, "A chip")
    for scene in surveys:
        if (scene.bands, scene.dtype) != (first.bands, first.dtype):
            raise InputError(
                f"{scene.name} and {first.name} differ in bands or type. Give one sensor's scenes."
            )
        if not math.isclose(max(scene.pixel_size), max(first.pixel_size), rel_tol=0.1):
            raise InputError(
                f"{scene.name} has {max(scene.pixel_size):.3g} m pixels and {first.name} has "
                f"{max(first.pixel_size):.3g} m. Resample them to one size with gdalwarp."
            )


def _plan(scene: Scene, features: Features, size: int, reasons: dict[int, str]) -> Iterator[Chip]:
    """Every chip that the features ask for. Notes in `reasons` why a feature might end with none."""
    cover = shapely.union_all(shapely.box(*scene.boxes.T))
    shapely.prepare(cover)
    polygons: list[tuple[int, shapely.Polygon]] = []
    for index, (label, geometry) in enumerate(zip(features.labels, features.geometries, strict=True)):
        if not label or not any(part.geom_type in ("Point", "Polygon") for part in _parts(geometry)):
            reasons[index] = NO_SHAPE if label else NO_LABEL
            continue
        for part in _parts(on_scene(geometry, features.crs, scene)):
            if part.geom_type == "Point" and cover.intersects(part):
                yield Chip(index, math.floor(part.x - size / 2 + 0.5), math.floor(part.y - size / 2 + 0.5))
            elif part.geom_type == "Polygon" and cover.intersects(part):
                polygons.append((index, part))

    clipped = [_parts(cover.intersection(polygon)) for _, polygon in polygons]
    if (count := sum(part.area for parts in clipped for part in parts) / size**2) > MAX_CHIPS:
        raise InputError(
            f"The polygons hold about {count:,.0f} chips, past the limit of {MAX_CHIPS:,}. "
            "Give a larger --size, or fewer polygons."
        )
    tree = shapely.STRtree([polygon for _, polygon in polygons])
    for (index, polygon), parts in zip(polygons, clipped, strict=True):
        corners = np.concatenate([np.empty((0, 2), int), *(_grid(part, size) for part in parts)])
        reasons[index] = COVERED if len(corners) else TOO_SMALL
        # A lake drawn on top of a forest is no forest.
        for rival, shape in (polygons[i] for i in tree.query(polygon, "intersects")):
            if features.labels[rival] != features.labels[index] and shape.area <= polygon.area:
                corners = corners[~shapely.intersects(shape, _centres(corners, size))]
        yield from (Chip(index, left, top) for left, top in corners.tolist())


def _parts(geometry: shapely.Geometry | None) -> list[shapely.Geometry]:
    if geometry is None or geometry.is_empty:
        return []
    return (
        [part for child in geometry.geoms for part in _parts(child)]
        if hasattr(geometry, "geoms")
        else [geometry]
    )


def _centres(corners: np.ndarray, size: int) -> np.ndarray:
    """For each chip, the box through its outermost pixels' centres."""
    return shapely.box(*(corners + 0.5).T, *(corners + size - 0.5).T)


def _grid(polygon: shapely.Geometry, size: int) -> np.ndarray:
    """The top left corners of chips inside a polygon: the fullest of 16 grids, a quarter of a chip apart."""
    best = np.empty((0, 2), int)
    if polygon.area < (size - 1) ** 2:
        return best
    shapely.prepare(polygon)
    left, top, right, bottom = map(round, polygon.bounds)
    for x, y in itertools.product(range(0, size, -(-size // 4)), repeat=2):
        columns, corners = np.arange(left + x, right - size + 1, size), [np.empty((0, 2), int)]
        for row in range(top + y, bottom - size + 1, size):
            inside = columns[shapely.contains_xy(polygon, columns + size / 2, row + size / 2)]
            found = np.column_stack([inside, np.full_like(inside, row)])
            corners.append(found[shapely.covers(polygon, _centres(found, size))])
        best = max(best, np.concatenate(corners), key=len)
    return best


def _overlaps(chips: Sequence[Chip], size: int) -> set[tuple[int, int]]:
    """The pairs of features whose chips share pixels."""
    boxes = _centres(np.array([(chip.left, chip.top) for chip in chips]).reshape(-1, 2), size)
    return {(chips[a].feature, chips[b].feature) for a, b in shapely.STRtree(boxes).query(boxes).T}


def _groups(links: Sequence[tuple[int, int]], ids: Sequence[int]) -> list[int]:
    """For each feature, the id of the first one that it is linked to by any chain."""
    graph = sparse.coo_array((np.ones(len(links)), tuple(np.transpose(links))), shape=(len(ids), len(ids)))
    _, components = sparse.csgraph.connected_components(graph, directed=False)
    _, firsts = np.unique(components, return_index=True)
    return [ids[first] for first in firsts[components]]


def _folder_name(label: str) -> str:
    """A name that every file system takes. `labels.csv` has the label itself."""
    name = re.sub(r"[^\w\- ]", "_", label)[:60].strip()
    return f"{name}_" if _RESERVED.fullmatch(name) or images.is_hidden(name) else name


def _write_chip(path: Path, scene: Scene, chip: Chip, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    with rasterio.MemoryFile() as file:  # GDAL does not report a full disk
        with file.open(
            driver="GTiff", height=height, width=width, count=count, dtype=scene.dtype,
            crs=scene.crs, transform=scene.transform @ rasterio.Affine.translation(chip.left, chip.top),
            compress="deflate", alpha="unspecified",  # or a fourth band would be tagged as alpha
        ) as out:  # fmt: skip
            out.write(pixels.transpose(2, 0, 1))
        path.write_bytes(file.getbuffer())


def _log_skipped(skipped: dict[str, list[int]], dropped: collections.Counter[str]) -> None:
    for reason, ids in skipped.items():
        listed = list_names(map(str, ids))
        log.info("Skipped %d feature%s (id %s): %s.", len(ids), "s" * (len(ids) > 1), listed, reason)
    for reason, count in dropped.items():
        log.info("Left out %d chip%s in all: %s.", count, "s" * (count > 1), reason)
