import shutil

import numpy as np
import pytest
import rasterio

from msfd_jax.data import unlabeled
from msfd_jax.data.dataset import load_dataset
from msfd_jax.data.scene_files import MAP_BANDS
from msfd_jax.errors import InputError
from tests.data.samples import save
from tests.runs import tinted_folders
from tests.scenes import NORTH, WEST, grid, write_scene


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(1, 256, (*shape, 3), np.uint8)


def pixels(examples):
    return examples.pixels(range(len(examples)))


@pytest.mark.parametrize("read_test", [True, False])
def test_repeats_of_labelled_images_are_left_out_and_counted(tmp_path, read_test):
    source = tinted_folders(tmp_path / "set", (10, 10))
    shutil.copytree(source, tmp_path / "more")
    for name in ("new.png", "deep/down/copy.png"):
        save(tmp_path / "more" / name, noise(16, 16))
    dataset = load_dataset(source, validation=0.25, unlabeled=tmp_path / "more", read_test=read_test)
    (found,) = dataset.unlabeled
    np.testing.assert_array_equal(pixels(found), dataset.preprocessing.prepare(noise(16, 16))[None])
    text = dict(dataset.summary)["Without labels"]
    assert "8 that repeat a validation or test image, 13 that repeat a training image" in text
    assert len(dataset.test) == 4 * read_test


@pytest.fixture
def chips(tmp_path):
    """16 m chips along the top of a scene, 8 m off its grid of windows. The last two are held out."""
    places = [("train", "a"), ("train", "b"), ("val", "a"), ("test", "b")]
    for number, (split, label) in enumerate(places):
        (folder := tmp_path / "set" / split / label).mkdir(parents=True)
        write_scene(folder / "chip.tif", noise(16, 16, seed=number), grid(1, WEST + 8 + 32 * number, NORTH))
    return tmp_path / "set"


def test_a_scene_is_cut_at_the_chips_ground_size_clear_of_held_out_chips_and_nodata(tmp_path, chips):
    levels = np.arange(1, 17, dtype=np.uint8).reshape(2, 8)
    levels[1, 0] = 0
    plane = levels.repeat(32, 0).repeat(32, 1)
    scene = write_scene(tmp_path / "scene.tif", np.dstack([plane] * 3), grid(0.5), nodata=0)
    dataset = load_dataset(chips, image_size=16, unlabeled=scene)
    found = pixels(dataset.unlabeled[0])
    assert not np.ptp(found, axis=(1, 2, 3)).any()
    assert found[:, 0, 0, 0].tolist() == [1, 2, 3, 4, *range(10, 17)]
    assert "1 that lack data, 4 that overlap" in dict(dataset.summary)["Without labels"]


def test_a_large_survey_is_sampled_evenly(tmp_path, chips, monkeypatch):
    monkeypatch.setattr(unlabeled, "MAX_WINDOWS", 4)
    (tmp_path / "survey").mkdir()
    for number in range(2):
        plane = np.arange(5, dtype=np.uint8)[None].repeat(16, 0).repeat(16, 1) + 5 * number
        place = grid(1, WEST, NORTH - 100 * (number + 1))
        write_scene(tmp_path / f"survey/{number}.tif", np.dstack([plane] * 3), place)
    dataset = load_dataset(chips, image_size=16, unlabeled=tmp_path / "survey")
    assert pixels(dataset.unlabeled[0])[:, 0, 0, 0].tolist() == [0, 3, 6, 9]


def test_an_earlier_map_is_passed_over_and_a_sliver_is_reported(tmp_path, chips):
    (survey := tmp_path / "survey").mkdir()
    place = grid(1, WEST, NORTH - 100)
    write_scene(survey / "scene.tif", noise(32, 32), place)
    write_scene(survey / "sliver.tif", noise(4, 4), place)
    with rasterio.open(write_scene(survey / "landuse.tif", noise(32, 32)[..., :2], place), "r+") as made:
        made.descriptions = MAP_BANDS
    (survey / "landuse.qml").touch()
    save(survey / "landuse.png", noise(100, 100))
    dataset = load_dataset(chips, image_size=16, unlabeled=survey)
    assert len(dataset.unlabeled[0]) == 4
    assert "sliver.tif" in dict(dataset.summary)["Without labels"]


def test_hidden_labels_leave_each_class_its_share(tmp_path):
    source = tinted_folders(tmp_path / "set", (50, 25))
    whole, few = (load_dataset(source, validation=0, labeled_share=share) for share in (1, 0.1))
    assert np.bincount(few.train.labels).tolist() == [2, 4]
    assert sorted(few.train.paths + few.unlabeled[0].paths) == sorted(whole.train.paths)
    assert few.test.paths == whole.test.paths and few.fingerprint != whole.fingerprint


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: folder.rmdir(), "does not exist"),
        (lambda folder: None, "holds no images"),
        (lambda folder: (folder / "a.tif").write_bytes(b"II*\0"), "a.tif is truncated"),
        (lambda folder: save(folder / "a.png", noise(100, 100)), "no coordinates to cut it by"),
        (lambda folder: write_scene(folder / "a.tif", noise(4, 4)), "smaller than a labelled image"),
        (lambda folder: write_scene(folder / "a.tif", noise(4, 4), grid(30)), "too coarse"),
        (lambda folder: write_scene(folder / "a.tif", noise(32, 32)[..., :2]), "has 2 bands"),
        (lambda folder: shutil.copy(folder.parent / "set/test/b/chip.tif", folder), "adds no image"),
    ],
)
def test_unusable_imagery_is_named(tmp_path, chips, make, cause):
    (folder := tmp_path / "more").mkdir()
    make(folder)
    with pytest.raises(InputError, match=cause):
        load_dataset(chips, unlabeled=folder)
