import hashlib
import json
import pickle
import shutil

import jax
import numpy as np
import onnx
import pytest

from msfd_jax import Classifier, InputError
from msfd_jax.inference.model_folder import load_model, load_training_hashes, save_model


@pytest.fixture
def model(run, tmp_path):
    return shutil.copytree(run.folder / "model", tmp_path / "model")


def edit_card(model, **changes):
    content = json.loads((model / "model.json").read_bytes())
    (model / "model.json").write_text(json.dumps(content | changes))


def edit_metadata(source, target, **changes):
    model = onnx.load(source)
    stored = {entry.key: entry.value for entry in model.metadata_props} | changes
    onnx.helper.set_model_props(model, {key: value for key, value in stored.items() if value})
    onnx.save(model, target)
    return target


@pytest.mark.parametrize("inside", ["", "model"])
def test_a_saved_model_comes_back_the_same(run, inside):
    card, variables = load_model(run.folder / inside)
    assert card == run.card
    jax.tree.map(np.testing.assert_array_equal, variables, run.variables)
    assert load_training_hashes(run.folder / inside) == set(run.dataset.train.hashes)


def test_an_interrupted_save_leaves_the_old_model(run, model):
    def hashes():
        yield "0"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_model(model, run.card, {"params": {"a": np.zeros(1)}}, hashes())
    jax.tree.map(np.testing.assert_array_equal, load_model(model)[1], run.variables)
    assert list(model.parent.iterdir()) == [model]


def test_a_newer_format_is_refused_by_name(model, exported, tmp_path):
    (model / "model.json").write_text('{"format_version": 7}')
    newer = edit_metadata(exported, tmp_path / "newer.onnx", format_version="7", footprint="")
    for path in (model, newer):
        with pytest.raises(InputError, match=r"format_version 7.*up to 1"):
            Classifier.load(path)


def test_a_pickle_in_place_of_the_weights_is_not_run(model, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for path in (model / "model.safetensors", tmp_path / "model.onnx"):
        path.write_bytes(content := pickle.dumps(Marker()))
    edit_card(model, sha256=hashlib.sha256(content).hexdigest())
    for path in (model, tmp_path / "model.onnx"):
        with pytest.raises(InputError, match="is damaged"):
            Classifier.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "student.onnx"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_named(model, exported, name, share):
    shutil.copy(exported, model)
    content = (model / name).read_bytes()
    (model / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=rf"{name} is damaged [^\n]*$"):
        Classifier.load(model / name if name.endswith("onnx") else model)


def test_one_flipped_bit_in_the_weights_is_noticed(model):
    content = bytearray((model / "model.safetensors").read_bytes())
    content[-9] ^= 1
    (model / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        load_model(model)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"class_names": ["a", "b"]}, "damaged"),
        ({"architecture": "resnet18"}, "damaged"),
        ({"architecture": "os.system"}, "does not know"),
        ({"temperature": 0}, "temperature"),
        ({"preprocessing": None}, "damaged"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(model, changes, words):
    edit_card(model, **changes)
    with pytest.raises(InputError, match=words):
        Classifier.load(model)


def test_what_is_no_model_is_explained(exported, tmp_path):
    foreign = edit_metadata(exported, tmp_path / "foreign.onnx", format_version="")
    (tmp_path / "run").mkdir()
    for name in ("run/config.json", "run/splits.csv", "config.json"):
        (tmp_path / name).write_text("{}")
    for path, words in [
        (tmp_path / "absent", "does not exist"),
        (tmp_path / "absent.onnx", "does not exist"),
        (tmp_path, "not a model"),
        (tmp_path / "run", "no model yet"),
        (foreign, "no model card"),
    ]:
        with pytest.raises(InputError, match=words):
            Classifier.load(path)


def test_other_tools_may_add_metadata(run, exported, tmp_path):
    assert Classifier.load(edit_metadata(exported, tmp_path / "a.onnx", tool="not JSON")).card == run.card
