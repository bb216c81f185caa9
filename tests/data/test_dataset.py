import numpy as np
import pytest
from PIL import Image

from msfd_jax.data.dataset import load_dataset, load_examples
from msfd_jax.data.images import read_image
from msfd_jax.data.preprocessing import Footprint
from msfd_jax.errors import InputError
from msfd_jax.files import write_csv
from tests.data.samples import class_folders, noise, pixels_by_path, save, save_raster


def test_mixed_sizes_follow_the_rule_that_prediction_uses(tmp_path):
    for index in range(20):
        save(
            tmp_path / f"{'ab'[index % 2]}/{index}.png",
            noise(index, *{0: (67, 70), 1: (40, 90)}.get(index, (70, 70))),
        )
    data = load_dataset(tmp_path, ground_size=0.5, size_range=(64, 224))
    assert (data.preprocessing.image_size, data.footprint) == (70, Footprint(70, 70, 0.5))
    for path, pixels in pixels_by_path(data.train, data.val, data.test).items():
        with Image.open(tmp_path / path) as picture:
            np.testing.assert_array_equal(pixels, picture.resize((70, 70), Image.BILINEAR))
        np.testing.assert_array_equal(pixels, data.preprocessing.prepare(read_image(tmp_path / path)))
    assert dict(data.summary)["Sizes"].startswith("70×70 (18), 70×67 (1), 90×40 (1)")


@pytest.mark.parametrize(("side", "expected"), [(10, 128), (150, 150), (300, 224)])
def test_the_usual_size_is_kept_within_bounds(side, expected, tmp_path):
    for index in range(4):
        save(tmp_path / f"{'ab'[index % 2]}/{index}.bmp", noise(index, side, side))
    assert load_dataset(tmp_path).train.pixels([0]).shape == (1, expected, expected, 3)


@pytest.mark.parametrize("usual", ["RGB", "L", "RGBA"])
def test_grey_palette_and_rgba_files_among_rgb_ones(usual, tmp_path):
    modes = ["RGB", "L", "P", "RGBA", "CMYK", *[usual] * 9]
    pictures = {f"{'ab'[i % 2]}/{i}.tif": Image.fromarray(noise(i)).convert(m) for i, m in enumerate(modes)}
    for path, picture in pictures.items():
        save(tmp_path / path, picture)
    data = load_dataset(tmp_path, image_size=8)
    expected = {path: np.array(picture.convert("RGB")) for path, picture in pictures.items()}
    np.testing.assert_equal(pixels_by_path(data.train, data.val, data.test), expected)


def test_near_infrared_tagged_as_alpha_is_a_fourth_band(tmp_path):
    images = {f"{'ab'[index % 2]}/{index}.tif": noise(index, bands=4) for index in range(10)}
    images["a/0.tif"][..., 3] = 255
    for path, pixels in images.items():
        save_raster(tmp_path / path, pixels, photometric="RGB", alpha="YES")
    data = load_dataset(tmp_path, image_size=8)
    np.testing.assert_equal(pixels_by_path(data.train, data.val, data.test), images)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_scaling_comes_from_the_training_splits_chosen_bands(dtype, tmp_path):
    images = {}
    for index in range(12):
        pixels = noise(index, bands=13).astype(dtype) * 40 + (20_000 if index >= 8 else 300)
        pixels[..., 0] = 7
        if dtype == "float32":
            pixels[index % 8, 0, 4] = np.nan
        path = f"{'test' if index >= 8 else 'train'}/{'ab'[index % 2]}/{index:02}.tif"
        images[path] = pixels[..., [12, 4, 0]]
        save_raster(tmp_path / path, pixels)
    data, unit = (
        load_dataset(tmp_path, image_size=8, bands=(13, 5, 1), scaling=s) for s in ("standard", "unit")
    )
    np.testing.assert_equal(pixels_by_path(data.train, data.val, data.test), images)
    training = np.array([images[path] for path in data.train.paths])
    mean, deviation = (f(training.astype(float), axis=(0, 1, 2)) for f in (np.nanmean, np.nanstd))
    np.testing.assert_allclose([data.preprocessing.mean, data.preprocessing.deviation], [mean, deviation])
    expected = np.nan_to_num((training - mean) / [*deviation[:2], 1])
    np.testing.assert_allclose(data.preprocessing.scale(training), expected, atol=1e-5)
    scaled = unit.preprocessing.scale(training)
    assert (scaled.min((0, 1, 2)).tolist(), scaled.max((0, 1, 2)).tolist()) == ([0, 0, 0], [1, 1, 0])
    with pytest.raises(InputError, match="from 1 to 13"):
        load_dataset(tmp_path, bands=(14,))


def test_unit_scaling_of_uint8_divides_by_255(tmp_path):
    class_folders(tmp_path)
    preprocessing = load_dataset(tmp_path, scaling="unit").preprocessing
    assert (preprocessing.offset, preprocessing.divisor) == ((0, 0, 0), (255, 255, 255))


def test_every_unusable_image_is_named_in_one_line(tmp_path):
    class_folders(tmp_path)
    for name in ("cut.jpg", "cut.png", "cut.tif"):
        path = save(tmp_path / "field" / name, noise(0, 64, 64))
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (tmp_path / "river/empty.jpg").touch()
    save_raster(tmp_path / "river/deep.tif", noise(0).astype(np.uint16))
    with pytest.raises(InputError) as raised:
        load_dataset(tmp_path)
    assert "\n" not in (message := str(raised.value)) and message.startswith("5 images")
    assert "field/cut.jpg, field/cut.png, field/cut.tif is truncated" in message
    assert "river/empty.jpg is empty" in message and "river/deep.tif has uint16 pixels" in message


def test_the_summary_counts_what_was_found(tmp_path):
    images = class_folders(tmp_path)
    save(tmp_path / "river/twin.png", images["field/03.png"])
    summary = dict(load_dataset(tmp_path, image_size=8).summary)
    assert summary["Classes"] == "2: field (10), river (11)"
    assert (summary["Bands"], summary["Values"]) == ("3 of uint8, all used", "0 to 255")
    assert summary["Duplicates"] == "1: field/03.png = river/twin.png"
    assert "river/twin.png" in summary["Conflicting labels"]


def test_the_fingerprint_changes_with_a_pixel_or_a_class_name(tmp_path):
    images = class_folders(tmp_path / "train")
    class_folders(tmp_path / "test", count=1, seed=1)
    fingerprints = {load_dataset(tmp_path, validation=0).fingerprint}
    images["field/03.png"][0, 0, 0] ^= 1
    save(tmp_path / "train/field/03.png", images["field/03.png"])
    fingerprints.add(load_dataset(tmp_path, validation=0).fingerprint)
    for split in ("train", "test"):
        (tmp_path / split / "river").rename(tmp_path / split / "stream")
    assert len(fingerprints | {load_dataset(tmp_path, validation=0).fingerprint}) == 3


def test_examples_for_a_trained_model(tmp_path):
    class_folders(tmp_path / "set")
    data = load_dataset(tmp_path / "set", bands=(2, 1))
    write_csv(tmp_path / "splits.csv", ("path", "split"), data.assignments)
    val, names = load_examples(
        tmp_path / "set", data.preprocessing, splits=tmp_path / "splits.csv", split="val"
    )
    assert (names, val.hashes) == (data.class_names, data.val.hashes)
    np.testing.assert_equal(pixels_by_path(val), pixels_by_path(data.val))
    with pytest.raises(InputError, match="no test split"):
        load_examples(tmp_path / "set", data.preprocessing, split="test")
    class_folders(tmp_path / "other", ("river",), count=3)
    examples, names = load_examples(tmp_path / "other", data.preprocessing)
    assert (names, examples.labels.tolist()) == (("river",), [0, 0, 0])


def test_the_published_siri_whu_split_loses_its_two_leaked_images(real_data):
    data = load_dataset(real_data / "siri_whu", splits=real_data / "splits/siri_whu.csv", image_size=16)
    assert (len(data.train), len(data.val), len(data.test), len(data.class_names)) == (1436, 480, 480, 12)


def test_original_tiffs_decode_as_pillow_decodes_them(real_data):
    paths = sorted((real_data / "originals").rglob("*.tif"))
    assert paths
    for path in paths:
        with Image.open(path) as picture:
            np.testing.assert_array_equal(read_image(path), picture)
