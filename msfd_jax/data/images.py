"""Finding image files, and decoding them without losing a band or a bit."""

import contextlib
import hashlib
import io
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from msfd_jax.data.preprocessing import flatten, has_transparency, pixel_type
from msfd_jax.errors import InputError

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
MAX_PIXELS = 8192 * 8192
MAX_BANDS = 512
MAX_BYTES = 512 * 2**20  # of one image, as a file and decoded

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_TIFF_HEADERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CUT_IT = "Cut it into chips with `msfd chips`, or classify it with `msfd map`."
_WARNINGS = threading.Lock()  # the warning filters belong to the whole process


class LimitError(InputError):
    """An image is past a stated limit."""


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that systems and tools leave behind."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def is_image(path: str) -> bool:
    """Whether a relative path, with forward slashes, names an image that is not hidden."""
    return path.lower().endswith(SUFFIXES) and not any(map(is_hidden, path.split("/")))


def list_folder(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The relative paths under `folder`. Folders end in a slash, and hidden ones are not entered."""
    if (real := folder.resolve()) in above:  # a link back to a parent
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            yield entry.name + "/" * entry.is_dir()
            if entry.is_dir() and not is_hidden(entry.name):
                yield from (f"{entry.name}/{path}" for path in list_folder(Path(entry), above | {real}))


def find_images(folder: Path | str) -> list[Path]:
    """The images in a folder and its subfolders, sorted."""
    return [Path(folder, path) for path in sorted(filter(is_image, list_folder(Path(folder))))]


def pixel_hash(image: np.ndarray) -> str:
    """Identifies decoded pixels, whatever file they came from."""
    digest = hashlib.sha256(f"{image.dtype.name}{image.shape}".encode())
    digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()[:32]


def read_image(path: Path | str) -> np.ndarray:
    """The raw pixels of an image file, as (height, width, bands)."""
    return decode(read_bytes(Path(path)), str(path))


def read_bytes(path: Path) -> bytes:
    """The content of an image file."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    check_file_size(path.stat().st_size, str(path))
    return path.read_bytes()


def check_file_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise LimitError(f"{name} takes {size >> 20:,} MiB, and the limit is {MAX_BYTES >> 20}. {_CUT_IT}")


def is_tiff(content: bytes) -> bool:
    return content.startswith(_TIFF_HEADERS)


def decode(content: bytes, name: str) -> np.ndarray:
    """The raw pixels of an image file's content, as (height, width, bands)."""
    # Pillow would cut a 16-bit PNG in colour, and many a TIFF, to 8 bits and 3 bands.
    deep_png = content.startswith(b"\x89PNG") and content[24:25] == b"\x10"
    try:
        return _decode_raster(content, name) if deep_png or is_tiff(content) else _decode_photo(content, name)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise LimitError(f"{name} is past the limit of {MAX_PIXELS:,} pixels. {_CUT_IT}") from None
    except Exception as error:  # decoders raise nearly every type on damaged data
        cause = "is truncated, damaged or not an image" if content else "is empty"
        raise InputError(f"{name} {cause}. Replace or remove it.") from error


@contextlib.contextmanager
def open_raster(content: bytes) -> Iterator[Any]:
    """Opens TIFF or PNG content in rasterio, from memory, so that it cannot refer to any other file."""
    import rasterio

    with rasterio.Env(), rasterio.MemoryFile(content) as file:
        with _WARNINGS, warnings.catch_warnings(action="ignore"):
            raster = file.open(driver="GTiff" if is_tiff(content) else "PNG")
        with raster:
            yield raster


def _check_limits(name: str, shape: tuple[int, int], bands: int, dtype: str) -> None:
    height, width = shape
    if height * width > MAX_PIXELS:
        raise LimitError(f"{name} is {width}×{height}, past the limit of {MAX_PIXELS:,} pixels. {_CUT_IT}")
    if bands > MAX_BANDS:
        raise LimitError(f"{name} has {bands} bands, past the limit of {MAX_BANDS}. Save it with fewer.")
    check_file_size(height * width * bands * np.dtype(dtype).itemsize, f"{name}, decoded,")


def _decode_photo(content: bytes, name: str) -> np.ndarray:
    with _WARNINGS, warnings.catch_warnings(action="ignore"):
        photo: Image.Image = Image.open(io.BytesIO(content), formats=("JPEG", "PNG", "BMP", "WEBP"))
    _check_limits(name, (photo.height, photo.width), len(photo.getbands()), "uint8")
    photo.load()
    ImageOps.exif_transpose(photo, in_place=True)
    mode = "RGBA" if "A" in photo.mode else "L" if photo.mode in ("1", "L") else "RGB"
    if photo.mode == "P" and photo.has_transparency_data:
        mode = "RGBA"
    image = np.atleast_3d(np.array(photo if photo.mode == mode else photo.convert(mode)))
    if mode == "RGBA" and (has_transparency(image) or not np.ptp(image[..., 3])):
        return flatten(image)
    return image


def _upright(image: np.ndarray, tiff: bytes) -> np.ndarray:
    with _WARNINGS, warnings.catch_warnings(action="ignore"):
        (tags := Image.Exif()).load(tiff)
        turn = tags.get(ExifTags.Base.Orientation)
    if turn in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    return image[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def _decode_raster(content: bytes, name: str) -> np.ndarray:
    with open_raster(content) as raster:
        if "complex" in (dtype := raster.dtypes[0]):
            raise InputError(f"{name} has complex pixels. Save their amplitude, or each part as a band.")
        _check_limits(name, raster.shape, raster.count, dtype)
        _check_limits(f"A tile of {name}", raster.block_shapes[0], raster.count, dtype)
        image = np.moveaxis(raster.read(), 0, 2)
        if not raster.crs and content.startswith(_TIFF_HEADERS[:2]):  # a GIS ignores the orientation tag
            image = _upright(image, content)
        if raster.count == 1 and raster.colorinterp[0].name == "palette":
            return np.array(list(raster.colormap(1).values()), np.uint8)[image[..., 0], :3]
        if raster.tags(ns="IMAGE_STRUCTURE").get("SOURCE_COLOR_SPACE") == "CMYK":
            return image[..., :3]  # GDAL has converted it to RGBA
        if pixel_type(dtype) == "float32" and raster.nodata is not None:
            image = np.where(image == raster.nodata, np.nan, image)  # such as -9999 or -3.4e38
        return image.astype(pixel_type(dtype), order="C", copy=False)
