import dataclasses
import json

import jax
import numpy as np
import pytest
from PIL import Image

from msfd_jax.data.preprocessing import Footprint, Preprocessing
from msfd_jax.errors import InputError
from tests.data.samples import noise


def settings(dtype="uint8", bands=(1, 2, 3), band_count=3):
    return Preprocessing(
        8, bands, band_count, dtype, *[(value,) * len(bands) for value in (10.0, 4.0, 9.0, 3.0)]
    )


@pytest.mark.parametrize("shape", [(8, 8), (7, 9), (40, 23), (3, 3)])
def test_the_resize_rule_is_pillows_bilinear_for_any_bands(shape):
    image = noise(0, *shape, bands=5)
    expected = np.array(Image.fromarray(image[..., :3]).resize((8, 8), Image.BILINEAR))
    np.testing.assert_array_equal(settings().prepare(image[..., :3]), expected, strict=True)
    np.testing.assert_array_equal(settings("uint8", (3, 1), 5).prepare(image), expected[..., [2, 0]])
    deep = settings("uint16", (1, 2, 3), 5).prepare(image * np.uint16(257))
    assert deep.dtype == np.uint16
    np.testing.assert_allclose(deep / 257, expected, atol=1)


def test_an_image_of_the_right_size_is_unchanged():
    image = noise(0) / np.float32(7)
    np.testing.assert_array_equal(settings("float32").prepare(image), image, strict=True)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (noise(0).astype(np.uint16), "x.tif has uint16 pixels and the model takes uint8"),
        (noise(0) / 255, "x.tif has float64 pixels and the model takes uint8"),
        (noise(0, bands=4), "x.tif has 4 bands and the model takes 3"),
        (np.zeros((8, 8, 4), np.uint8), "x.tif has 4 bands and the model takes 3"),
        (np.zeros((8, 8), np.uint8), "x.tif has shape"),
    ],
)
def test_another_type_or_band_count_names_both(image, message):
    with pytest.raises(InputError, match=message):
        settings().prepare(image, "x.tif")


def test_scaling_is_the_same_in_numpy_and_jax_and_zeroes_what_is_not_finite():
    image = np.full((8, 8, 3), 18.0)
    image[0, 0] = np.nan, np.inf, 2
    expected = np.full((1, 8, 8, 3), 2, np.float32)
    expected[0, 0, 0] = 0, 0, -2
    pixels = settings("float32").prepare(image)[None]
    with jax.numpy_rank_promotion("raise"):
        for scale in (settings("float32").scale, jax.jit(settings("float32").scale)):
            np.testing.assert_array_equal(scale(pixels), expected, strict=True)


@pytest.mark.parametrize("value", [settings(), Footprint(3, 4, None), Footprint(3, 4, 0.6)])
def test_settings_survive_json(value):
    assert type(value).from_dict(json.loads(json.dumps(dataclasses.asdict(value)))) == value
