"""True sizes on the ground, whatever a raster's coordinate system: degrees, feet or Web Mercator."""

import numpy as np
from numpy.typing import ArrayLike
from rasterio import Affine, warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.transform import from_gcps

_GEOCENTRIC = "EPSG:4978"


def georeference(dataset: DatasetReader) -> tuple[CRS, Affine] | None:
    """A raster's coordinate system and transform, fitted to its control points if it has only those."""
    if dataset.crs and not dataset.transform.is_identity:
        return dataset.crs, dataset.transform
    points, crs = dataset.gcps
    return (crs, from_gcps(points)) if crs and len(points) >= 3 else None


def pixel_sides(crs: CRS, transform: Affine, columns: ArrayLike, rows: ArrayLike) -> np.ndarray:
    """The step to the next column and to the next row at each position, as (2, N, 3) vectors in metres."""
    column, row = np.ravel(columns) + np.array([[0], [1], [0]]), np.ravel(rows) + np.array([[0], [0], [1]])
    x, y = transform @ (column.ravel(), row.ravel())
    z = np.zeros_like(x)
    if crs.is_geographic or crs.is_projected:
        points = np.stack(warp.transform(crs, _GEOCENTRIC, x, y, z), axis=-1)
    else:  # A surveyor's local grid is flat, and has no place on the globe.
        points = np.stack([x, y, z], axis=-1) * crs.units_factor[1]
    points = points.reshape(3, -1, 3)
    return points[1:] - points[0]


def pixel_size_at(crs: CRS, transform: Affine, column: float, row: float) -> tuple[float, float]:
    """Ground metres per pixel at one position, across and down."""
    across, down = np.linalg.norm(pixel_sides(crs, transform, column, row)[:, 0], axis=-1)
    return float(across), float(down)


def pixel_size(dataset: DatasetReader) -> tuple[float, float] | None:
    """Ground metres per pixel at a raster's centre, across and down, or None if it is not georeferenced."""
    place = georeference(dataset)
    try:
        return pixel_size_at(*place, dataset.width / 2, dataset.height / 2) if place else None
    except CPLE_BaseError:  # Its coordinates name no place on Earth.
        return None


def pixel_areas(crs: CRS, transform: Affine, columns: ArrayLike, rows: ArrayLike) -> np.ndarray:
    """Square metres of ground in the pixel at each position."""
    return np.linalg.norm(np.cross(*pixel_sides(crs, transform, columns, rows)), axis=-1)
