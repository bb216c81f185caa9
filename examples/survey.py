"""Generates a survey to try `msfd chips` and `msfd map` on: four-band tiles, and labelled polygons.

    python examples/survey.py FOLDER [SIDE]

It writes four tiles into FOLDER/survey, which are SIDE pixels across in all, and FOLDER/plots.gpkg.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely

from msfd_jax.data.synthetic import CLASSES, draw_landscape

CRS, GRID = "EPSG:32633", rasterio.Affine(2, 0, 500_000, 0, -2, 5_000_000)
PLOT, PLOTS_PER_CLASS = 96, 8


def write_tiles(folder: Path, rgb: np.ndarray) -> None:
    """Red, green, blue and near-infrared, in 16 bits."""
    red, green, blue = 12 * rgb.transpose(2, 0, 1).astype(int)
    bands = np.stack([red, green, blue, (4 * green - red - 2 * blue).clip(100)]).astype(np.uint16)
    folder.mkdir(parents=True, exist_ok=True)
    half = len(rgb) // 2
    for top, left in itertools.product((0, half), repeat=2):
        with rasterio.open(
            folder / f"{top}_{left}.tif", "w", width=half, height=half, count=4, dtype="uint16",
            crs=CRS, transform=GRID @ rasterio.Affine.translation(left, top), tiled=True, compress="deflate",
        ) as tile:  # fmt: skip
            tile.write(bands[:, top : top + half, left : left + half])


def write_plots(path: Path, classes: np.ndarray) -> None:
    """Squares that each hold one land use, which the field `landuse` names."""
    corners = list(itertools.product(range(0, len(classes) - PLOT + 1, PLOT), repeat=2))
    boxes, names = [], []
    for top, left in np.random.default_rng(0).permutation(corners):
        inside = classes[top : top + PLOT, left : left + PLOT]
        name = list(CLASSES)[inside[PLOT // 2, PLOT // 2]]
        if np.mean(inside == inside[PLOT // 2, PLOT // 2]) > 0.95 and names.count(name) < PLOTS_PER_CLASS:
            boxes.append(shapely.box(*GRID @ (left, top + PLOT), *GRID @ (left + PLOT, top)))
            names.append(name)
    fields = [np.array(names, object)]
    pyogrio.raw.write(path, shapely.to_wkb(boxes), fields, ["landuse"], crs=CRS, geometry_type="Polygon")


if __name__ == "__main__":
    rgb, classes = draw_landscape(int(sys.argv[2]) if sys.argv[2:] else 2048)
    write_tiles(Path(sys.argv[1], "survey"), rgb)
    write_plots(Path(sys.argv[1], "plots.gpkg"), classes)
