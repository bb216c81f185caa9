"""A map on disk: a tiled, compressed GeoTIFF, or GeoJSON polygons."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.features
import shapely
from rasterio import warp
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.io import DatasetReader, DatasetWriter
from shapely.geometry import mapping, shape

from msfd_jax.data.scene import Scene
from msfd_jax.data.scene_files import MAP_BANDS
from msfd_jax.errors import InputError
from msfd_jax.inference.map_legend import Legend


def planned_outputs(output: Path, scene: Scene) -> list[Path]:
    """The map and the files that go beside it. Refuses any that would replace an input."""
    outputs = [output, output.with_name(f"{output.stem}.png")]
    if output.suffix.lower() in (".tif", ".tiff"):
        outputs += [output.with_suffix(".qml"), Path(f"{output}.aux.xml")]
    elif output.suffix.lower() != ".geojson":
        raise InputError(f"{output} names no format for a map. End --output in .tif or .geojson.")
    elif not (scene.crs.is_geographic or scene.crs.is_projected):
        raise InputError(f"{scene.name} is on a local grid, and GeoJSON needs longitudes. Write a .tif.")
    for path in filter(Path.exists, outputs):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Choose another --output.")
        if any(path.samefile(tile.path) for tile in scene.tiles):
            raise InputError(f"{path} is one of the scenes to map. Choose another --output.")
    return outputs


@contextlib.contextmanager
def create_raster(
    file: rasterio.MemoryFile, size: tuple[int, int], crs: CRS, transform: rasterio.Affine, legend: Legend
) -> Iterator[DatasetWriter]:
    """A map to fill in, all nodata at first. It gets overviews when the block ends."""
    with file.open(
        driver="GTiff", height=size[0], width=size[1], count=2, dtype=legend.dtype,
        nodata=legend.nodata, crs=crs, transform=transform,
        tiled=True, compress="deflate", zlevel=3, interleave="band", photometric="palette",
    ) as raster:  # fmt: skip
        raster.write_colormap(1, dict(enumerate(legend.rgb)))
        raster.descriptions = MAP_BANDS
        raster.update_tags(class_names=json.dumps(list(legend.names), ensure_ascii=False))
        yield raster
        if factors := [factor for factor in (4, 16, 64) if max(size) > 256 * factor]:
            raster.build_overviews(factors, Resampling.nearest)


def write_map(raster: rasterio.MemoryFile, output: Path, drafts: Mapping[Path, Path], legend: Legend) -> None:
    """Turns a finished raster into the map and its sidecars. `drafts` has a place to write each."""
    if output.suffix.lower() == ".geojson":
        with raster.open() as source, drafts[output].open("w", encoding="utf-8") as stream:
            stream.write('{"type": "FeatureCollection", "features": [')
            for index, feature in enumerate(_features(source, legend)):
                stream.write((",\n" if index else "\n") + json.dumps(feature, ensure_ascii=False))
            stream.write("\n]}\n")
    else:
        drafts[output].write_bytes(raster.getbuffer())
        legend.write_style(drafts[output.with_suffix(".qml")])
        legend.write_categories(drafts[Path(f"{output}.aux.xml")])


def _features(source: DatasetReader, legend: Legend) -> Iterator[dict[str, Any]]:
    """A polygon in WGS 84 for each patch of one class."""
    patches = (p for p in rasterio.features.shapes(rasterio.band(source, 1)) if p[1] != legend.nodata)
    # An edge that is straight in the scene's system is a curve in degrees.
    longest_edge = max(source.res) * max(source.shape) / 64
    longitude, latitude = source.lnglat()
    equal_area = CRS(proj="laea", lon_0=longitude, lat_0=latitude, datum="WGS84")
    while chunk := list(itertools.islice(patches, 1024)):
        polygons = shapely.segmentize([shape(polygon) for polygon, _ in chunk], longest_edge)
        areas = shapely.area(
            shapely.transform(
                polygons, lambda xy: np.transpose(warp.transform(source.crs, equal_area, *xy.T))
            )
        )
        placed = warp.transform_geom(source.crs, "EPSG:4326", list(polygons), precision=8)
        for (_, value), area, geometry in zip(chunk, areas, placed, strict=True):
            index = int(value)
            yield {
                "type": "Feature",
                "properties": {
                    "class": legend.names[index],
                    "class_index": index,
                    "area_m2": round(area, 2),
                    "fill": legend.colours[index],
                },
                "geometry": mapping(shapely.orient_polygons(shape(geometry))),
            }
