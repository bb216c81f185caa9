"""A PNG of a scene beside its map, with a legend."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image
from rasterio import MemoryFile

from msfd_jax.analysis.drawing import font_families, save_figure
from msfd_jax.analysis.figures import shown_channels
from msfd_jax.data.scene import Scene
from msfd_jax.inference.map_legend import Legend

_PANEL = 900  # pixels along the longer side
_DPI = 100
_LEGEND_ROWS = 24


class Picture:
    """Keeps a sample of a scene's pixels as they are read, so that drawing needs no second pass."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.step = max(1, max(scene.height, scene.width) // _PANEL)
        self.bands = shown_channels(scene.bands, scene.tiles[0].count)
        shape = -(-scene.height // self.step), -(-scene.width // self.step)
        self.pixels, self.valid = np.zeros((*shape, len(self.bands)), scene.dtype), np.zeros(shape, bool)

    def add(self, left: int, top: int, pixels: np.ndarray, valid: np.ndarray) -> None:
        sample = np.s_[-top % self.step :: self.step, -left % self.step :: self.step]
        (height, width), row, column = valid[sample].shape, -(-top // self.step), -(-left // self.step)
        place = np.s_[row : row + height, column : column + width]
        self.pixels[place], self.valid[place] = pixels[sample][..., self.bands], valid[sample]

    def draw(
        self, path: Path, raster: MemoryFile, legend: Legend, areas: Mapping[str, float], unsure: float
    ) -> None:
        """Draws the scene and the map in `raster`. The legend lists classes by area."""
        metres = np.multiply(self.scene.pixel_size, (self.scene.width, self.scene.height))
        width, height = map(int, np.ceil(metres / metres.max() * _PANEL))
        with raster.open() as source:
            # The map's last pixels may reach past the scene.
            inside = ~source.transform @ self.scene.transform @ (self.scene.width, self.scene.height)
            window = (0, min(inside[1], source.height)), (0, min(inside[0], source.width))
            classes = source.read(1, window=window, out_shape=(height, width))
        colours = np.full((legend.nodata + 1, 3), 255, np.uint8)
        colours[: len(legend.rgb)] = legend.rgb
        photo = Image.fromarray(self._in_colour()).resize((width, height), Image.Resampling.BILINEAR)

        rows = [(areas[name], f"{index}  {name}", legend.colours[index]) for index, name in enumerate(areas)]
        rows = sorted((row for row in [*rows, (unsure, "unsure", "white")] if row[0]), key=lambda r: -r[0])
        total = sum(row[0] for row in rows)
        labels = [f"{textwrap.fill(label, 36, max_lines=3)}  ({area / total:.1%})" for area, label, _ in rows]
        name = self.scene.name.removeprefix(str(self.scene.tiles[0].path.parent)).lstrip("/\\")
        font = {"family": font_families(name + "".join(labels)), "size": 13}

        # Panels are placed pixel for pixel: side by side, or one above the other for a wide scene.
        stacked = width > 1.6 * height
        size = np.array((width + 40, 2 * height + 150) if stacked else (2 * width + 60, height + 100))
        corners = ((20, height + 100), (20, 50)) if stacked else ((20, 50), (width + 40, 50))
        figure = Figure(figsize=tuple(size / _DPI), dpi=_DPI)
        titles = textwrap.fill(name, max(12, width // 11), max_lines=2), "Classes"
        for corner, image, title in zip(corners, (np.asarray(photo), colours[classes]), titles, strict=True):
            axes = figure.add_axes((*(corner / size), *((width, height) / size)), xticks=[], yticks=[])
            axes.imshow(image, interpolation="none", extent=(0, metres[0], 0, metres[1]), aspect="auto")
            axes.set_title(title, font, parse_math=False)
        _add_scale_bar(axes, metres[0])
        key = figure.legend(
            [
                Patch(facecolor=colour, edgecolor="black", linewidth=0.5)
                for _, _, colour in rows[:_LEGEND_ROWS]
            ],
            labels[:_LEGEND_ROWS],
            title=f"The largest {_LEGEND_ROWS} of {len(rows)}" if len(rows) > _LEGEND_ROWS else None,
            loc="upper left",
            bbox_to_anchor=(1, 1 - 40 / size[1]),
            frameon=False,
            prop=font,
        )
        for text in key.get_texts():
            text.set_parse_math(False)
        save_figure(figure, path, pil_kwargs={"compress_level": 1})

    def _in_colour(self) -> np.ndarray:
        """8-bit RGB: other types are stretched between each band's 2nd and 98th percentile."""
        pixels = self.pixels
        # A collar of zeros is often not declared as nodata.
        known = self.valid & np.isfinite(pixels).all(axis=2) & pixels.any(axis=2)
        if pixels.dtype != np.uint8 and known.any():
            low, high = np.percentile(pixels[known], [2, 98], axis=0)
            pixels = 255 * ((pixels - low) / np.where(high > low, high - low, 1)).clip(0, 1)
        rgb = np.broadcast_to(np.nan_to_num(pixels), (*self.valid.shape, 3))
        return np.where(self.valid[..., None], rgb, 255).astype(np.uint8)


def _add_scale_bar(axes: Axes, width: float) -> None:
    power = 10.0 ** math.floor(math.log10(width / 3))
    length = max(power * factor for factor in (1, 2, 5) if power * factor <= width / 2.99)
    axes.set_xticks(
        [0, length], ["0", f"{length / 1000:g} km" if length >= 1000 else f"{length:g} m"], size=12
    )
    axes.spines.bottom.set(position=("outward", 8), bounds=(0, length), linewidth=3)
