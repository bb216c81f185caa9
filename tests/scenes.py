"""Small generated scenes, and a classifier whose answers can be worked out by hand."""

import numpy as np
import rasterio
from rasterio import Affine, warp

from msfd_jax.data.preprocessing import Footprint, Preprocessing
from msfd_jax.inference.classifier import Classifier
from msfd_jax.inference.model_folder import ModelCard

UTM = "EPSG:32633"
WEST, NORTH = 500_000, 5_000_000  # on the central meridian, where a map metre is 1 / 0.9996 ground metres
LEVELS = np.array([40, 100, 160, 220], np.uint8)


def grid(size=1.0, west=WEST, north=NORTH):
    return Affine(size, 0, west, 0, -size, north)


def write_scene(path, pixels, transform=None, crs=UTM, mask=None, **profile):
    """Writes HWC pixels. A fourth uint8 band is tagged as alpha, as GDAL does by default."""
    height, width, count = pixels.shape
    if "gcps" not in profile:
        profile["transform"] = transform or grid()
    profile = {"driver": "GTiff", "count": count, "dtype": pixels.dtype, "crs": crs, **profile}
    with rasterio.open(path, "w", height=height, width=width, **profile) as out:
        out.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            out.write_mask(mask)
    return path


def patchwork(classes, height=16, width=None, bands=3):
    """A flat patch, at its class's level, for each entry of `classes`."""
    plane = LEVELS[np.asarray(classes)].repeat(height, axis=0).repeat(width or height, axis=1)
    return np.dstack([plane] * bands)


def some_classes(rows, columns):
    """No class is beside itself."""
    return (np.arange(rows)[:, None] * 2 + np.arange(columns)) % 4


class NearestLevel:
    """An engine that picks the level nearest to an image's mean: surely when it is exact, else less so."""

    batch_sizes = (1, 4)

    def __init__(self, card):
        self.card, self.seen = card, []

    def run(self, pixels):
        self.seen += list(pixels)
        scores = np.exp(-abs(np.nanmean(pixels[..., -1], axis=(1, 2))[:, None] - LEVELS) / 8)
        return np.pad(
            scores / scores.sum(axis=1, keepdims=True), [(0, 0), (0, len(self.card.class_names) - 4)]
        )


def level_classifier(ground_size=1.0, chip=16, size=16, bands=3, dtype="uint8", names=tuple("abcd")):
    ones = (1.0,) * bands
    preprocessing = Preprocessing(
        size, tuple(range(1, bands + 1)), bands, dtype, ones, ones, (130.0,) * bands, (60.0,) * bands
    )
    return Classifier(
        NearestLevel(ModelCard("levels", names, preprocessing, Footprint(chip, chip, ground_size)))
    )


def sample(path, x, y, crs=None):
    """A map's classes and confidences at the given coordinates."""
    with rasterio.open(path) as source:
        points = warp.transform(crs or source.crs, source.crs, np.ravel(x), np.ravel(y))
        return np.array(list(source.sample(zip(*points, strict=True)))).T.reshape(2, *np.shape(x))


def centres(transform, shape, side=16):
    """The coordinates of the centres of a patchwork's patches."""
    rows, columns = (np.indices(shape) + 0.5) * side
    return transform @ (columns, rows)
