import pytest

from msfd_jax import InputError, files, load_config, train
from msfd_jax.data.dataset import load_dataset
from tests.data.samples import noise, save
from tests.runs import small

EUROSAT = "AnnualCrop Forest Herbaceous_Vegetation Highway"
EUROSAT += " Industrial Pasture PermanentCrop Residential River SeaLake"


def folders(root, names, side):
    for number, name in enumerate(names):
        for index in range(6):
            save(root / name / f"{index}.png", noise(6 * number + index, side, side))
    return root


@pytest.mark.parametrize("name", ["siri", "ucmerced", "eurosat", "two_stage"])
def test_a_public_sets_config_does_not_give_other_images_its_ground_size(name, tints):
    config = load_config(name, {"data.source": tints, "data.image_size": 16})
    assert load_dataset(**config.data).footprint.ground_size is None


@pytest.mark.parametrize(("classes", "side", "metres"), [(10, 64, 10), (10, 32, None), (9, 64, None)])
def test_a_copy_of_a_public_set_is_known_by_its_classes_and_size(classes, side, metres, tmp_path):
    source = folders(tmp_path, EUROSAT.split()[:classes], side)
    assert load_dataset(source, image_size=16).footprint.ground_size == metres


@pytest.mark.parametrize(("folder", "metres"), [("uc_merced", 0.3), ("siri_whu", 2), ("eurosat", 10)])
def test_real_copies_are_known(folder, metres, real_data):
    assert load_dataset(real_data / folder, image_size=16).footprint.ground_size == metres


def test_a_run_that_was_given_its_ground_size_opens_where_the_data_say_the_same(tmp_path):
    source = folders(tmp_path / "images", EUROSAT.split(), 64)
    config = small(source, {"method": "student", "train.epochs": 1})
    results = train(small(source, {**config.to_dict(), "data.ground_size": 10}), run := tmp_path / "run")
    stored = files.read_json(run / "config.json")
    assert train(config, run) == results

    stored["config"]["data"]["ground_size"] = 0.3
    files.write_json(run / "config.json", stored)
    with pytest.raises(InputError, match=r"add --config\.data\.ground_size=0\.3"):
        train(config, run)
