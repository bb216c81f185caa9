"""Where a model looks in a scene: a grid of cells, each classified by a window centred on it."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from msfd_jax.data import ground
from msfd_jax.data.preprocessing import Footprint
from msfd_jax.data.scene import MIN_WINDOW, Box, Scene, data_box, fill_gaps
from msfd_jax.errors import InputError

log = logging.getLogger(__name__)

MAX_CELLS = 2**28
MAP_SIDE = 4096  # a map has the scene's own pixels up to this size
_BLOCK_CELLS, _BLOCK_BYTES = 256, 8 * 2**20


@dataclasses.dataclass(frozen=True)
class Axis:
    """Cells and windows along one side of a scene, in its pixels."""

    length: int
    window: int
    cell: int

    @property
    def count(self) -> int:
        return -(-self.length // self.cell)

    @property
    def map_pixel(self) -> int:
        """The finest division of a cell that keeps the map within `MAP_SIDE`; failing that, the cell."""
        sizes = range(-(-self.length // MAP_SIDE), self.cell)
        return next((size for size in sizes if self.cell % size == 0), self.cell)

    def span(self, cells: range) -> tuple[int, int]:
        """Where a run of cells starts and stops."""
        return cells.start * self.cell, min(cells.stop * self.cell, self.length)

    def window_start(self, cell: int) -> int:
        """Centres a window on a cell, but keeps it in the scene."""
        return max(0, min(cell * self.cell - (self.window - self.cell) // 2, self.length - self.window))


def window_sides(scene: Scene, footprint: Footprint) -> tuple[float, float]:
    """The width and height, in the scene's pixels, of what a training chip covers."""
    if footprint.ground_size is None:
        log.warning(
            "The model does not know its images' ground size, so windows are %d×%d pixels, as they were. "
            "If they were not %.3g m a pixel, as this scene is, give theirs with --ground-size.",
            footprint.width, footprint.height, scene.pixel_size[0],
        )  # fmt: skip
        return footprint.width, footprint.height
    width, height = footprint.sides(scene.pixel_size)
    scales = np.array([width / footprint.width, height / footprint.height])
    contrast = f"{scene.name} has {max(scene.pixel_size):.3g} m pixels and the model's images had "
    if scales.min() < 1 and round(min(width, height)) < MIN_WINDOW:
        raise InputError(
            f"{contrast}{footprint.ground_size:.3g} m, which leaves under {MIN_WINDOW} pixels across a "
            f"window. Use finer imagery, or set the scale with --ground-size {max(scene.pixel_size):.3g}."
        )
    if scales.min() < 0.5:
        log.warning("%s%.3g m. The lost detail will cost accuracy.", contrast, footprint.ground_size)
    return width, height


def lay_out(scene: Scene, sides: Sequence[float], overlap: float) -> tuple[Axis, Axis]:
    """The grid, across and down, of windows with the given sides."""
    across, down = (
        Axis(length, max(1, round(side)), max(1, round(round(side) * (1 - overlap))))
        for length, side in zip((scene.width, scene.height), sides, strict=True)
    )
    if across.count * down.count > MAX_CELLS:
        raise InputError(
            f"{scene.name} spans {across.count:,}×{down.count:,} cells, past the limit of {MAX_CELLS:,}. "
            "Map it in parts, and distant files apart."
        )
    if (share := min(1, across.length / across.window) * min(1, down.length / down.window)) < 0.5:
        log.warning(
            "%s fills %.2g%% of a window. It is mirrored to fill the rest, so its class is a rough guess.",
            scene.name, 100 * share,
        )  # fmt: skip
    centres = (scene.boxes[:, :2] + scene.boxes[:, 2:]) / 2
    quarters = np.outer([0.25, 0.75], [scene.width, scene.height])
    steps = ground.pixel_sides(scene.crs, scene.transform, *np.concatenate([centres, quarters]).T)
    if (drift := abs(np.linalg.norm(steps, axis=2).T / scene.pixel_size - 1).max()) > 0.1:
        log.warning(
            "The ground size of %s varies by %.0f%%, and windows fit its centre. Map it in parts.",
            scene.name, 100 * drift,
        )  # fmt: skip
    return across, down


def blocks(scene: Scene, across: Axis, down: Axis) -> list[tuple[range, range]]:
    """The columns and rows of cells that are read together, in the files' order. Empty land is left out."""
    window_bytes = across.window * down.window * len(scene.bands) * np.dtype(scene.dtype).itemsize
    cells = min(max(1, _BLOCK_BYTES // window_bytes), _BLOCK_CELLS)
    wide = min(cells, across.count)
    high = cells // wide
    corners: set[tuple[int, int]] = set()
    for left, top, right, bottom in scene.boxes.tolist():
        rows = range(top // down.cell // high * high, (bottom - 1) // down.cell + 1, high)
        columns = range(left // across.cell // wide * wide, (right - 1) // across.cell + 1, wide)
        corners.update(itertools.product(rows, columns))
    return [
        (range(column, min(column + wide, across.count)), range(row, min(row + high, down.count)))
        for row, column in sorted(corners)
    ]


def completed(scene: Scene, box: Box, pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """A window without gaps: moved inwards from the data's edge, and then mirrored into what is left."""
    if valid.all():
        return pixels
    (height, width), (left, top, right, bottom) = valid.shape, data_box(valid)
    x = (left if right == width else 0) - (width - right if left == 0 else 0)
    y = (top if bottom == height else 0) - (height - bottom if top == 0 else 0)
    if x or y:
        moved = scene.read((box[0] + x, box[1] + y, box[2] + x, box[3] + y))
        if moved[1].sum() > valid.sum():
            pixels, valid = moved
    return fill_gaps(pixels, valid)
