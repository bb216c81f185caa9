"""Labelled points and polygons from a GIS file, placed on a scene's pixels."""

import dataclasses
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from msfd_jax.data.scene import Scene
from msfd_jax.errors import InputError

log = logging.getLogger(__name__)

# Left to choose its driver, GDAL would also open a VRT, which can name any file or address.
# A prefix settles the driver, and so does a binary format's signature.
_FORMATS = {
    ".gpkg": ("", b"SQLite format 3\0"),
    ".shp": ("", b"\0\0\x27\x0a"),
    ".geojson": ("GeoJSON:", b""),
    ".json": ("GeoJSON:", b""),
}


@dataclasses.dataclass(frozen=True)
class Features:
    crs: CRS
    ids: list[int]  # as a GIS shows them
    labels: list[str]  # empty where the field is
    geometries: np.ndarray  # of Shapely geometries and None


def read_features(path: Path, field: str, layer: str | None = None) -> Features:
    """The features of a GeoPackage, shapefile or GeoJSON file, labelled by `field` in any letter case."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check --labels.")
    prefix, signature = _FORMATS.get(path.suffix.lower(), ("", None))
    with path.open("rb") as stream:
        if signature is None or stream.read(len(signature)) != signature:
            raise InputError(f"{path} is not a GeoPackage, shapefile or GeoJSON file. Export it as one.")
    source = f"{prefix}{path.absolute()}"
    try:
        with warnings.catch_warnings(action="ignore"):  # of dropped heights and renumbered features
            layers = [name for name, kind in pyogrio.list_layers(source) if kind]
            if layer not in layers and (layer or len(layers) != 1):
                names = ", ".join(layers) or "none"
                raise InputError(f"{path} has these layers of shapes: {names}. Choose one with --layer.")
            meta, ids, shapes, columns = pyogrio.raw.read(
                source, layer=layer or layers[0], force_2d=True, return_fids=True
            )
    except (DataSourceError, DataLayerError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Export it again from your GIS.") from error
    if not len(ids):
        raise InputError(f"{path} has no features. Save the layer's edits in your GIS.")
    fields = dict(zip(meta["fields"], columns, strict=True))
    name = field if field in fields else next((n for n in fields if n.lower() == field.lower()), None)
    labels = list(map(_text, fields.get(name, ())))
    if meta["encoding"] == "ISO-8859-1" and not "".join(labels if name else fields).isascii():
        log.warning(
            "%s does not say how its text is encoded, so it is read as Latin-1. If names come out garbled, "
            "write the encoding, such as GBK or UTF-8, in %s.", path, path.with_suffix(".cpg"),
        )  # fmt: skip
    if name is None:
        raise InputError(f"{path} has no field {field}. Choose --field from: {', '.join(fields) or 'none'}.")
    if not meta["crs"]:
        raise InputError(
            f"{path} has no coordinate system. Assign one in your GIS, or restore its .prj file."
        )
    geometries = shapely.from_wkb(shapes, on_invalid="ignore")
    return Features(CRS.from_user_input(meta["crs"]), ids.tolist(), labels, geometries)


def _text(value: Any) -> str:
    """A column of integers arrives as floats if any is missing."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


def on_scene(geometry: shapely.Geometry, crs: CRS, scene: Scene) -> shapely.Geometry:
    """A geometry in a scene's pixels, made valid; empty if it has no place in the scene's system."""

    def to_pixels(points: np.ndarray) -> np.ndarray:
        x, y = points.T if crs == scene.crs else np.array(warp.transform(crs, scene.crs, *points.T))
        return np.transpose(~scene.transform @ (x, y))

    if crs != scene.crs and geometry.length:  # Straight edges bend in another system.
        geometry = shapely.segmentize(geometry, geometry.length / 64)
    try:
        placed = shapely.transform(geometry, to_pixels)
    except CPLE_BaseError:
        return shapely.Point()
    return shapely.make_valid(placed) if np.isfinite(placed.bounds).all() else shapely.Point()
