"""From a decoded image to a network's input, the same way in training, prediction, maps and export."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from PIL import Image

from msfd_jax.errors import InputError

RESIZE_RULE = (
    "Stretch the whole image to image_size x image_size, without cropping or padding, by antialiased "
    "bilinear interpolation: Pillow's Image.resize((size, size), Image.BILINEAR). Types other than uint8 "
    "are resized band by band in float32, and integers rounded. An image of that size stays as it is."
)


def pixel_type(dtype: np.dtype | str) -> str:
    """The type that pixels are held in: uint8, uint16 and int16 as they are, all others as float32."""
    name = np.dtype(dtype).name
    return name if name in ("uint8", "uint16", "int16") else "float32"


def has_transparency(image: np.ndarray) -> bool:
    """Whether an image is RGBA. Its tags cannot tell, since near-infrared is often tagged as alpha."""
    if image.dtype != np.uint8 or image.shape[2] != 4:
        return False
    opaque = np.count_nonzero(image[..., 3] == 255)
    return bool(opaque > np.count_nonzero(image[..., 3]) - opaque)


def flatten(rgba: np.ndarray) -> np.ndarray:
    """An RGBA image as it looks on black."""
    return ((rgba[..., :3] * rgba[..., 3:].astype(np.uint16) + 127) // 255).astype(np.uint8)


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """Applies `RESIZE_RULE` to an HWC image."""
    if image.shape[:2] == (size, size):
        return image

    def stretch(plane: np.ndarray) -> np.ndarray:
        return np.array(Image.fromarray(plane).resize((size, size), Image.Resampling.BILINEAR))

    if image.dtype == np.uint8 and image.shape[2] == 3:
        return stretch(image)
    working = np.uint8 if image.dtype == np.uint8 else np.float32
    resized = np.dstack([stretch(band.astype(working)) for band in np.moveaxis(image, 2, 0)])
    return resized if resized.dtype == image.dtype else np.rint(resized).astype(image.dtype)


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """What a model's source images are like, and how they become its input."""

    image_size: int
    bands: tuple[int, ...]  # chosen from the source's bands, counting from 1
    band_count: int  # of source images
    dtype: str  # of source pixels
    offset: tuple[float, ...]  # this and the rest are per chosen band, in raw units
    divisor: tuple[float, ...]
    mean: tuple[float, ...]  # of the training split
    deviation: tuple[float, ...]

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Undoes `dataclasses.asdict` and JSON."""
        values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
        return cls(**values)

    def prepare(self, image: np.ndarray, name: str = "The image") -> np.ndarray:
        """Checks a raw HWC image, picks its bands and resizes it. The result is still in raw units."""
        if image.ndim != 3 or not image.size:
            raise InputError(f"{name} has shape {image.shape}. Give pixels as (height, width, bands).")
        if pixel_type(image.dtype) != self.dtype:
            raise InputError(
                f"{name} has {image.dtype} pixels and the model takes {self.dtype}. "
                "Give images with the type and scale of the training images."
            )
        if (self.dtype, self.band_count) == ("uint8", 3):
            if image.shape[2] == 1:
                image = image.repeat(3, axis=2)
            elif has_transparency(image):
                image = flatten(image)
        if (count := image.shape[2]) != self.band_count:
            raise InputError(
                f"{name} has {count} band{'s' * (count != 1)} and the model takes {self.band_count}. "
                "Give images with the bands of the training images."
            )
        if self.bands != tuple(range(1, count + 1)):
            image = image[..., [band - 1 for band in self.bands]]
        if self.dtype == "float32":
            image = np.where(np.abs(image) <= np.finfo(np.float32).max, image, np.nan)
        return resize(image.astype(self.dtype, copy=False), self.image_size)

    def scale(self, pixels: Any) -> Any:
        """Prepared pixels as a network's float32 input, with NaN as 0. Takes NumPy and JAX arrays."""
        xp = pixels.__array_namespace__()
        offset, divisor = (np.array(v, np.float32, ndmin=pixels.ndim) for v in (self.offset, self.divisor))
        scaled = (pixels.astype(np.float32) - offset) / divisor
        return xp.where(xp.isnan(scaled), np.float32(0), scaled) if self.dtype == "float32" else scaled


@dataclasses.dataclass(frozen=True)
class Footprint:
    """What a typical training chip covers, before resizing."""

    height: int  # source pixels
    width: int
    ground_size: float | None  # metres per source pixel, if known

    def sides(self, pixel_size: tuple[float, float]) -> tuple[float, float]:
        """Its width and height in pixels of a given size on the ground; its own, if its size is unknown."""
        scales = np.divide(self.ground_size or pixel_size, pixel_size)
        # One resolution varies by about this much across a map projection, which is no reason to resample.
        scales[abs(scales - 1) < 0.01] = 1
        return float(scales[0] * self.width), float(scales[1] * self.height)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Undoes `dataclasses.asdict` and JSON."""
        return cls(**fields)
