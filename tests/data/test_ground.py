import math

import numpy as np
import pytest
import rasterio
from rasterio import Affine

from msfd_jax.data.ground import pixel_size
from tests.scenes import UTM, grid, write_scene

MERCATOR_60 = 6378137 * math.log(math.tan(math.radians(45 + 30)))


@pytest.mark.parametrize(
    ("crs", "transform", "expected"),
    [
        (UTM, grid(10), (10 / 0.9996, 10 / 0.9996)),
        (UTM, grid(10) @ Affine.rotation(30), (10 / 0.9996, 10 / 0.9996)),
        # At 60° north, a degree of longitude is 55,800 m and one of latitude 111,412 m.
        ("EPSG:4326", grid(1e-4, 15, 60), (5.5800, 11.1412)),
        ("EPSG:3857", grid(2, 0, MERCATOR_60), (2 * 55800 / 111319.5, 111412 / 111319.5)),
        ("EPSG:2263", grid(1, 1_000_000, 200_000), (0.3048, 0.3048)),  # New York, in survey feet
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', grid(2, 0, 0), (0.6096, 0.6096)),
    ],
)
def test_pixel_size_is_in_ground_metres(tmp_path, crs, transform, expected):
    with rasterio.open(
        write_scene(tmp_path / "a.tif", np.ones((4, 4, 1), np.uint8), transform, crs)
    ) as scene:
        assert pixel_size(scene) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("crs", [None, "EPSG:4326"])
def test_no_size_without_a_system_or_with_the_wrong_one(tmp_path, crs):
    with rasterio.open(write_scene(tmp_path / "a.tif", np.ones((4, 4, 1), np.uint8), crs=crs)) as scene:
        assert pixel_size(scene) is None
