"""Small generated images, folders and zips."""

import warnings
import zipfile

import numpy as np
from PIL import Image


def noise(seed, height=8, width=8, bands=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, bands), np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def save_raster(path, pixels, driver="GTiff", **options):
    import rasterio

    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, bands = pixels.shape
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", driver, width, height, bands, dtype=pixels.dtype, **options) as raster,
    ):
        raster.write(np.moveaxis(pixels, 2, 0))
    return path


def class_folders(root, classes=("field", "river"), count=10, seed=0):
    """Writes `count` distinct PNGs a class, and returns their pixels by relative path."""
    images = {
        f"{name}/{index:02}.png": noise((seed, number, index))
        for number, name in enumerate(classes)
        for index in range(count)
    }
    for path, pixels in images.items():
        save(root / path, pixels)
    return images


def zip_folder(folder, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return path


def write_table(path, header, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [header.split(","), *rows]), "utf-8")
    return str(path)


def pixels_by_path(*examples):
    return {path: part.pixels([index])[0] for part in examples for index, path in enumerate(part.paths)}
