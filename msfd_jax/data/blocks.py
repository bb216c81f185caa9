"""Spatial blocks, which keep neighbouring georeferenced chips on one side of a split."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from msfd_jax.data.cache import cached_records
from msfd_jax.data.images import open_raster
from msfd_jax.data.sources import Item, Source
from msfd_jax.data.tables import list_names

_BLOCK_SIDES = (16, 8, 4, 2)  # in chips
_PROBES = 8
_TOLERANCE = 0.002  # of a chip's side: less than a pixel, more than rounding


def read_outlines(source: Source, wanted: np.ndarray) -> np.ndarray | None:
    """The corners of each wanted chip, NaN for the rest. None if they have no place."""

    def fill(item: Item, record: np.ndarray) -> None:
        record["corners"] = _corners(source, item)

    chosen = wanted & [item.file.lower().endswith((".tif", ".tiff")) for item in source.items]
    tiffs = list(itertools.compress(source.items, chosen))
    if not any(np.isfinite(_corners(source, item)).all() for item in tiffs[:: len(tiffs) // _PROBES + 1]):
        return None
    layout, outlines = np.dtype([("corners", "f8", (4, 2))]), np.full((len(chosen), 4, 2), np.nan)
    outlines[chosen] = cached_records(source, tiffs, layout, "", fill, "Locating").facts["corners"]
    return outlines


def _corners(source: Source, item: Item) -> np.ndarray:
    """Longitudes and latitudes, from the header alone."""
    from msfd_jax.data.ground import georeference

    # Decoding names the files that are damaged.
    with contextlib.suppress(Exception), open_raster(source.read(item)) as chip:
        if place := georeference(chip):
            return outline_boxes(*place, np.array([[0, 0, chip.width, chip.height]]))[0]
    return np.full((4, 2), np.nan)


def outline_boxes(system: Any, transform: Any, boxes: np.ndarray) -> np.ndarray:
    """The corners of boxes of a raster's pixels, as (N, 4, 2). On the globe, in degrees."""
    from rasterio import CRS, warp

    crs = CRS.from_user_input(system)
    x, y = transform @ (boxes[:, [0, 2, 2, 0]].ravel(), boxes[:, [1, 1, 3, 3]].ravel())
    if crs.is_geographic or crs.is_projected:
        x, y = warp.transform(crs, "EPSG:4326", x, y)
        x = np.unwrap(np.reshape(x, (-1, 4)), period=360)
    return np.stack([np.reshape(x, (-1, 4)), np.reshape(y, (-1, 4))], axis=-1)


def overlapping(outlines: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The indices of the outlines that share ground with any of the others."""
    return _meeting(_shapes(outlines, -_TOLERANCE), _shapes(others, -_TOLERANCE))


def _shapes(outlines: np.ndarray, margin: float) -> np.ndarray:
    """Polygons grown by a share of their size, and None for chips without a place."""
    import shapely

    shapes, placed = np.full(len(outlines), None), np.isfinite(outlines).all((1, 2))
    corners = outlines[placed]
    shapes[placed] = shapely.polygons(corners + 2 * margin * (corners - corners.mean(1, keepdims=True)))
    return shapes


def _meeting(shapes: np.ndarray, others: np.ndarray, exclusive: bool = False) -> np.ndarray:
    """The indices of the shapes that meet any of the others, found without listing every pair."""
    import shapely

    tree = shapely.STRtree(others)
    return tree.query_nearest(shapes, max_distance=1e-12, exclusive=exclusive, all_matches=False)[0]


def _clusters(outlines: np.ndarray, groups: np.ndarray) -> np.ndarray | None:
    """Numbers the sets of chips that contact or a group joins. None if no chips are in contact."""
    from scipy.sparse import coo_array, csgraph

    placed = np.flatnonzero(np.isfinite(outlines).all((1, 2)))
    places, place, repeats = np.unique(outlines[placed], axis=0, return_inverse=True, return_counts=True)
    shapes = _shapes(places, _TOLERANCE)
    repeats[_meeting(shapes, shapes, exclusive=True)] += 1
    if not len(touching := placed[repeats[place.ravel()] > 1]):
        return None
    # On a grid of cells as large as the largest chip, chips in contact lie in neighbouring cells.
    side = np.ptp(outlines[touching], axis=1).max(0) * (1 + 2 * _TOLERANCE)
    cells = (outlines[touching].mean(1) // side).astype(int).tolist()
    occupant = {(x, y): chip for chip, (x, y) in zip(touching.tolist(), cells, strict=True)}
    links = list(enumerate(groups))
    for chip, (x, y) in zip(touching.tolist(), cells, strict=True):
        around = ((x, y), (x + 1, y - 1), (x + 1, y), (x + 1, y + 1), (x, y + 1))
        links += [(chip, occupant[cell]) for cell in around if cell in occupant]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), shape=(len(groups),) * 2)
    return csgraph.connected_components(graph, directed=False)[1]


def spatial_units(source: Source, outlines: np.ndarray, groups: np.ndarray) -> np.ndarray | None:
    """Numbers the blocks to split by, or returns None if position adds nothing to `groups`.

    A cluster of chips in contact is one block, unless it holds half of a class: then a grid cuts it, as
    coarsely as leaves no block with a fifth of a class. Groups are never cut.
    """
    if (clusters := _clusters(outlines, groups)) is None:
        return None
    labels = np.unique([item.label for item in source.items], return_inverse=True)[1]

    def holds(units: np.ndarray, share: float) -> np.ndarray:
        pairs, counts = np.unique(np.column_stack([units, labels]), axis=0, return_counts=True)
        large = (counts >= share * np.bincount(labels)[pairs[:, 1]]) & (counts > 4)
        return np.isin(units, pairs[large, 0])

    centres = outlines.mean(1) - np.nanmin(outlines, axis=(0, 1))
    positions = np.nan_to_num(centres / np.nanmedian(np.ptp(outlines, axis=1), axis=0))[groups]
    units, cut = clusters, holds(clusters, 1 / 2)
    for side in _BLOCK_SIDES:
        cells = np.column_stack([units, positions // side * cut[:, None]])
        units = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
        cut &= holds(units, 1 / 5)

    def splittable(numbers: np.ndarray) -> int:
        return sum(len(set(numbers[labels == label])) > 1 for label in range(labels.max() + 1))

    if 2 * splittable(units) <= splittable(groups):
        source.note(
            "Overlapping chips",
            "they lie too close together to split by place, so test scores may be too high",
        )
        return None
    return units


def leave_out_overlaps(source: Source, outlines: np.ndarray, splits: np.ndarray, made: Sequence[str]) -> None:
    """Drops chips that share ground with a held-out chip across the edge of a block."""
    dropped = []
    for held in made:
        others = np.flatnonzero(np.isin(splits, ["train", "val"]) & (splits != held))
        leaving = others[overlapping(outlines[others], outlines[splits == held])]
        splits[leaving] = ""
        dropped += [source.items[index].path for index in leaving]
    if dropped:
        source.note("Overlaps left out", f"{len(dropped):,} overlap a held-out chip: {list_names(dropped)}")
