"""One or many georeferenced files, read by windows as a single raster in constant memory."""

import collections
import contextlib
import threading
from collections.abc import Sequence
from typing import Self

import numpy as np
import rasterio
import shapely
from rasterio import Affine, warp
from rasterio.control import GroundControlPoint
from rasterio.transform import rowcol, xy
from rasterio.windows import Window

from msfd_jax.data import ground
from msfd_jax.data.scene_files import Tile, open_file, read_window, refusing_unreadable
from msfd_jax.errors import InputError

type Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

MIN_WINDOW = 8  # pixels
_OPEN_FILES = 64
_CACHE_BYTES = 256 * 2**20  # GDAL's default is a twentieth of the machine's memory


class Scene:
    """Tiles on the pixel grid of the finest of them. Where they overlap, the first that has data shows.

    The grid keeps every `step`th pixel. Read inside a `with` block, from any number of threads.
    """

    def __init__(self, tiles: Sequence[Tile], bands: Sequence[int] = (), step: int = 1) -> None:
        self.tiles, self.step, self.dtype = tiles, step, tiles[0].dtype
        self.name = str(tiles[0].path) + (f" (and {len(tiles) - 1:,} more)" if tiles[1:] else "")
        self.bands = _checked_bands(tiles, bands)
        finest = min(min(tile.pixel_size) for tile in tiles)
        anchor = next(tile for tile in tiles if min(tile.pixel_size) < 1.01 * finest)
        self.crs, self.transform = anchor.crs, anchor.transform
        outlines = np.array([self._outline(tile) for tile in tiles])
        origin = np.rint(outlines[:, :2].min(axis=0))
        self.transform @= Affine.translation(*origin) @ Affine.scale(step)
        self.boxes = np.rint((outlines - np.tile(origin, 2)) / step).astype(np.int64)
        self.boxes[:, 2:] = np.maximum(self.boxes[:, 2:], self.boxes[:, :2] + 1)
        self.width, self.height = map(int, self.boxes[:, 2:].max(axis=0))
        with refusing_unreadable(self.name):
            self.pixel_size = ground.pixel_size_at(self.crs, self.transform, self.width / 2, self.height / 2)
        self._index = shapely.STRtree(shapely.box(*self.boxes.T))
        self._open: collections.OrderedDict[int, rasterio.DatasetReader] = collections.OrderedDict()
        self._lock, self._exits = threading.Lock(), contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES))
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, self._exits:
            while self._open:
                self._open.popitem()[1].close()

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The HWC pixels in a box, which may reach past the scene, and which of them hold data."""
        left, top, right, bottom = box
        pixels = np.zeros((bottom - top, right - left, len(self.bands)), self.dtype)
        valid = np.zeros(pixels.shape[:2], bool)
        for index in sorted(self._index.query(shapely.box(left + 0.5, top + 0.5, right - 0.5, bottom - 0.5))):
            x0, y0 = map(int, np.maximum(box[:2], self.boxes[index, :2]))
            x1, y1 = map(int, np.minimum(box[2:], self.boxes[index, 2:]))
            part = np.s_[y0 - top : y1 - top, x0 - left : x1 - left]
            read = self._read_upright if self._is_upright(self.tiles[index]) else self._read_warped
            with self._lock, refusing_unreadable(self.tiles[index].path):
                new_pixels, new_valid = read(index, (x0, y0, x1, y1))
            if new_valid.shape == valid.shape and new_valid.all() and not valid.any():
                return new_pixels, new_valid
            if valid[part].any():
                new_valid &= ~valid[part]
                pixels[part][new_valid] = new_pixels[new_valid]
            else:
                pixels[part] = new_pixels
            valid[part] |= new_valid
        return pixels, valid

    def _is_upright(self, tile: Tile) -> bool:
        """Whether a tile's rows and columns run along the scene's, to a tenth of a pixel."""
        a, b, _, d, e, _ = (~self.transform @ tile.transform)[:6]
        along = min(a, e) > 0 and max(abs(b) * tile.height, abs(d) * tile.width) < 0.1
        return along and not tile.control_points and tile.crs == self.crs

    def _outline(self, tile: Tile) -> np.ndarray:
        """The box around a tile, in fractional pixels of the scene."""
        columns, rows = _lattice((0, 0, tile.width, tile.height))
        with refusing_unreadable(tile.path):
            x, y = xy(tile.control_points or tile.transform, rows, columns, offset="ul")
            if tile.crs != self.crs:
                x, y = warp.transform(tile.crs, self.crs, x, y)
        points = np.array(~self.transform @ (np.array(x), np.array(y)))
        return np.concatenate([points.min(axis=1), points.max(axis=1)])

    def _read_tile(self, index: int, window: Window, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        if index not in self._open:
            if len(self._open) == _OPEN_FILES:
                self._open.popitem(last=False)[1].close()
            self._open[index] = open_file(self.tiles[index].path)
        self._open.move_to_end(index)
        return read_window(self._open[index], self.tiles[index], self.bands, window, shape)

    def _read_upright(self, index: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
        tile, origin, end = self.tiles[index], self.boxes[index, :2], self.boxes[index, 2:]
        start, stop = (np.reshape(box, (2, 2)) - origin) * (tile.width, tile.height) / (end - origin)
        return self._read_tile(index, Window(*start, *(stop - start)), (box[3] - box[1], box[2] - box[0]))

    def _read_warped(self, index: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
        tile, margin = self.tiles[index], 2 * self.step
        x, y = warp.transform(self.crs, tile.crs, *(self.transform @ _lattice(box)))
        rows, columns = rowcol(tile.control_points or tile.transform, x, y)
        points, last = np.array([columns, rows]), np.array([tile.width, tile.height]) - 1
        start = np.clip(points.min(axis=1) - margin, 0, last)
        size = np.clip(points.max(axis=1) + margin, 0, last) + 1 - start
        width, height = map(int, -(-size // self.step))
        pixels, valid = self._read_tile(index, Window(*start, *size), (height, width))

        # Warping the pixels' numbers, with 0 for none, moves every band and the mask alike.
        to_tile = Affine.translation(*start) @ Affine.scale(size[0] / width, size[1] / height)
        moved = [
            GroundControlPoint(*(~to_tile @ (p.col, p.row))[::-1], p.x, p.y) for p in tile.control_points
        ]
        numbers = np.zeros((box[3] - box[1], box[2] - box[0]), np.int32)
        warp.reproject(
            np.arange(1, valid.size + 1, dtype=np.int32).reshape(valid.shape) * valid,
            numbers,
            src_crs=tile.crs,
            dst_crs=self.crs,
            dst_transform=self.transform @ Affine.translation(*box[:2]),
            **({"gcps": moved} if moved else {"src_transform": tile.transform @ to_tile}),
        )
        return pixels.reshape(valid.size, -1).take(numbers - 1, axis=0), numbers > 0


def _lattice(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Columns and rows of points over a box, enough to follow its edges as they bend in another system."""
    columns, rows = np.meshgrid(np.linspace(box[0], box[2], 17), np.linspace(box[1], box[3], 17))
    return columns.ravel(), rows.ravel()


def _checked_bands(tiles: Sequence[Tile], bands: Sequence[int]) -> tuple[int, ...]:
    first, count = tiles[0], tiles[0].count - tiles[0].alpha
    for tile in tiles:
        if (tile.count - tile.alpha, tile.dtype) != (count, first.dtype):
            raise InputError(
                f"{tile.path} has {tile.count - tile.alpha} {tile.dtype} bands and {first.path} has "
                f"{count} {first.dtype} bands. Give the tiles of one survey."
            )
    for band in bands:
        if not 1 <= band <= count:
            raise InputError(f"{first.path} has no band {band}. Choose --bands from 1 to {count}.")
    return tuple(bands or range(1, count + 1))


def data_box(valid: np.ndarray) -> Box:
    """The smallest box around the pixels that hold data."""
    columns, rows = np.flatnonzero(valid.any(axis=0)), np.flatnonzero(valid.any(axis=1))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def fill_gaps(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Mirrors data into the gaps. A flat fill would look like water, and stretching would alter the scale."""
    if valid.all():
        return pixels
    (height, width), (left, top, right, bottom) = valid.shape, data_box(valid)
    pixels, valid = pixels[top:bottom, left:right], valid[top:bottom, left:right]
    if not valid.all():
        from scipy.ndimage import distance_transform_edt

        nearest = distance_transform_edt(~valid, return_distances=False, return_indices=True)[:, ~valid]
        mirrored = np.clip(2 * nearest - np.nonzero(~valid), 0, np.array(valid.shape)[:, None] - 1)
        pixels = pixels.copy()
        pixels[~valid] = pixels[tuple(np.where(valid[tuple(mirrored)], mirrored, nearest))]
    return np.pad(pixels, [(top, height - bottom), (left, width - right), (0, 0)], mode="symmetric")
