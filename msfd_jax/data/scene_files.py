"""The georeferenced files that make up a scene: where each lies, and which of its pixels hold data."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from msfd_jax.data import ground, images
from msfd_jax.data.preprocessing import pixel_type
from msfd_jax.errors import InputError

# Left to choose its driver, GDAL would also open a VRT, which can name any file or address.
DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".jp2": "JP2OpenJPEG"}
MAP_BANDS = ("class", "confidence (%)")

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclasses.dataclass(frozen=True)
class Tile:
    """What is known of one file without keeping it open."""

    path: Path
    crs: CRS
    transform: rasterio.Affine
    control_points: list[GroundControlPoint]  # if it has no transform of its own; `transform` is their fit
    height: int
    width: int
    pixel_size: tuple[float, float]
    dtype: str
    count: int
    alpha: bool  # whether the last band is transparency


@contextlib.contextmanager
def refusing_unreadable(name: object) -> Iterator[None]:
    """Turns GDAL's failure to read or place `name` into one line for the user."""
    try:
        yield
    except (RasterioError, CPLE_BaseError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"{name} cannot be read as a scene ({cause}). Give an intact, georeferenced GeoTIFF or JPEG 2000."
        ) from error


def open_file(path: Path) -> DatasetReader:
    return rasterio.open(path.absolute(), driver=DRIVERS[path.suffix.lower()])


def find_tiles(paths: Paths) -> list[Tile]:
    """Describes the given files, and those in the given folders, in order, without a folder's maps."""
    found: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            names = (name for name in images.list_folder(path) if not images.is_hidden(Path(name).name))
            inside = sorted(path / name for name in names if Path(name).suffix.lower() in DRIVERS)
            inside = [file for file in inside if not is_map(file)]
            if not inside:
                raise InputError(f"{path} holds no GeoTIFF or JPEG 2000 files. Check the path.")
            found += inside
        elif not path.is_file():
            raise InputError(f"{path} does not exist. Give a scene's file, or a folder of its tiles.")
        elif path.suffix.lower() not in DRIVERS:
            raise InputError(
                f"{path} is not a GeoTIFF or JPEG 2000 file. Convert it with gdal_translate or, "
                "for a VRT, give the files that it lists."
            )
        else:
            found.append(path)
    if not found:
        raise InputError("No scene was given. Give a scene's file, or a folder of its tiles.")
    tiles = [_describe(path) for path in dict.fromkeys(found)]
    # Over open water, one tile's near-infrared can look like transparency. The other tiles settle it.
    opaque = {tile.count for tile in tiles if not tile.alpha}
    return [dataclasses.replace(tile, alpha=False) if tile.count in opaque else tile for tile in tiles]


def is_map(path: Path) -> bool:
    """Whether `msfd map` wrote this raster."""
    if not path.with_suffix(".qml").exists():  # which spares opening every tile twice
        return False
    with refusing_unreadable(path), open_file(path) as dataset:
        return dataset.descriptions == MAP_BANDS


def _describe(path: Path) -> Tile:
    with (
        refusing_unreadable(path),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        open_file(path) as dataset,
    ):
        _refuse_unusable(path, dataset)
        place, size = ground.georeference(dataset), ground.pixel_size(dataset)
        if not (place and size and all(size)):
            raise InputError(
                f"{path} has no coordinate system and position, or they name no place on Earth. "
                "Assign them in a GIS, or classify the file whole with msfd predict."
            )
        return Tile(
            path=path,
            crs=place[0],
            transform=place[1],
            control_points=[] if place[1] == dataset.transform else dataset.gcps[0],
            height=dataset.height,
            width=dataset.width,
            pixel_size=size,
            dtype=pixel_type(dataset.dtypes[0]),
            count=dataset.count,
            alpha=_ends_in_transparency(dataset),
        )


def _refuse_unusable(path: Path, dataset: DatasetReader) -> None:
    # GDAL opens a file's overviews and mask with any driver, so they could name other files too.
    for sidecar in (Path(f"{path}.{suffix}") for suffix in ("ovr", "OVR", "msk", "MSK")):
        if sidecar.exists():
            with refusing_unreadable(sidecar):
                rasterio.open(sidecar.absolute(), driver="GTiff").close()
    if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        raise InputError(f"{path} takes its overviews from another file. Copy it with gdal_translate.")
    if "complex" in dataset.dtypes[0]:
        raise InputError(f"{path} has complex pixels. Save their amplitude, or each part as a band.")
    if dataset.colorinterp[0] == ColorInterp.palette:
        raise InputError(
            f"{path} holds colour indices, as a map does. If it is imagery, use gdal_translate -expand rgb."
        )
    block = int(np.prod(dataset.block_shapes[0])) * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    if dataset.count > images.MAX_BANDS or block > images.MAX_BYTES:
        raise InputError(
            f"{path} has {dataset.count} bands in blocks of {block >> 20:,} MiB, and the limits are "
            f"{images.MAX_BANDS} and {images.MAX_BYTES >> 20} MiB. Copy it with gdal_translate -co TILED=YES."
        )


def _ends_in_transparency(dataset: DatasetReader) -> bool:
    """Near-infrared is often tagged as alpha. Real alpha is, where it is not clear, mostly opaque."""
    if dataset.colorinterp[-1] != ColorInterp.alpha:
        return False
    sample = dataset.read(dataset.count, out_shape=(min(dataset.height, 16), min(dataset.width, 1024)))
    return bool(2 * np.isin(sample, (255, 65535)).sum() >= np.count_nonzero(sample))


def read_window(
    dataset: DatasetReader, tile: Tile, bands: Sequence[int], window: Window, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """A window's pixels, as HWC at `shape` by nearest neighbour, and which of them hold data."""
    pixels = np.empty((*shape, len(bands)), dataset.dtypes[0])
    dataset.read(list(bands), window=window, out=pixels.transpose(2, 0, 1))
    nodata = dataset.nodata
    if tile.dtype == "float32":
        pixels = (pixels if nodata is None else np.where(pixels == nodata, np.nan, pixels)).astype(np.float32)
    valid = np.full(shape, nodata is None and tile.dtype != "float32")
    for band in pixels.transpose(2, 0, 1):  # One band with data is enough: the others may be saturated.
        if not valid.all():
            valid |= np.isfinite(band) if tile.dtype == "float32" else band != int(nodata)
    if tile.alpha:
        valid &= dataset.read(tile.count, window=window, out_shape=shape) > 0
    if dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
        valid &= dataset.read_masks(1, window=window, out_shape=shape) > 0
    return pixels, valid
