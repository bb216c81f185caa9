import dataclasses
import re
import runpy
import shutil
import types
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from msfd_jax import Classifier, InputError, files, train
from msfd_jax.config import make_config
from msfd_jax.inference.export import export
from msfd_jax.training import optimizers, plan, user_loss
from tests.runs import history, small, weights

ROOT = Path(__file__).parents[2]


def test_hintons_teacher_stays_as_it_was_trained_and_can_come_from_a_run(unbroken, tints, tmp_path):
    teacher = shutil.copytree(unbroken("teacher"), tmp_path / "teacher")
    assert list(files.read_json(teacher / "results.json")["test"]) == ["teacher"]
    np.testing.assert_equal(weights(unbroken("hinton"), "teacher"), weights(teacher))

    results = train(small(tints, {"method": "hinton", "teacher.weights": teacher}), tmp_path / "run")
    assert {row["phase"] for row in history(tmp_path / "run")} == {"student"}
    np.testing.assert_equal(weights(tmp_path / "run", "teacher"), weights(teacher))
    assert results["test"]["student"]["accuracy"] == 1

    moved = small(tints, {"method": "hinton", "teacher.weights": teacher.rename(tmp_path / "moved")})
    assert train(moved, tmp_path / "run") == results
    shutil.copytree(unbroken() / "model", tmp_path / "moved/model", dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"teacher\.weights was 'other weights"):
        train(moved, tmp_path / "run")


@pytest.mark.parametrize("key", ["teacher.weights", "student.weights"])
def test_weights_that_saw_the_test_images_are_refused(key, unbroken, tints, tmp_path):
    with pytest.raises(InputError, match=r"trained on \d+ of this run's test images"):
        train(small(tints, {key: unbroken(), "data.split_seed": 1}), tmp_path)


def test_born_again_ships_its_third_generation_and_scores_the_ensemble(unbroken):
    folder = unbroken("born_again")
    results, phases = files.read_json(folder / "results.json"), ["generation1", "generation2", "student"]
    assert list(results["test"]) == [*phases, "ensemble"]
    assert [(row["phase"], "loss/classes" in row) for row in history(folder)[::6]] == list(
        zip(phases, (False, True, True), strict=True)
    )
    assert results["networks"]["ensemble"]["parameters"] == 3 * results["networks"]["student"]["parameters"]


def test_two_stage_freezes_its_backbone_and_exports(unbroken, tints, tmp_path):
    config = small(tints, {"method": "two_stage", "student.weights": unbroken(), "train.epochs": 12})
    scores = train(config, tmp_path / "run")["test"]
    assert list(scores) == [
        "student",
        "cnn_on_pixels",
        "linear_probe",
        "forest_on_features",
        "forest_on_pixels",
    ]
    assert {score["accuracy"] for score in scores.values()} == {1}
    found = {
        key.replace("backbone/", ""): x for key, x in weights(tmp_path / "run").items() if "backbone" in key
    }
    np.testing.assert_equal(found, {key: x for key, x in weights(unbroken()).items() if "head" not in key})

    images = sorted(tints.glob("*/000.png"))
    for int8 in (False, True):
        export(tmp_path / "run", tmp_path / "model.onnx", int8=int8)
        assert Classifier.load(tmp_path / "model.onnx").predict(images).argmax(1).tolist() == [0, 1, 2]


def test_max_norm_shortens_only_the_units_that_pass_it():
    optimizer = optimizers.sgd_with_max_norm(make_config(), lambda _: 0.0)
    params = {"kernel": np.float32([[6, 0.6], [8, 0.8]]), "bias": np.float32([9, 9])}
    updates, _ = optimizer.update(jax.tree.map(np.zeros_like, params), optimizer.init(params), params)
    moved = optax.apply_updates(params, updates)
    np.testing.assert_allclose(moved["kernel"], [[1.8, 0.6], [2.4, 0.8]], rtol=1e-6)
    np.testing.assert_equal(np.array(moved["bias"]), [9, 9])


def test_the_manuals_own_loss_trains_and_an_edit_is_another_config(tints, tmp_path):
    code = re.findall(
        r"```python\n(.*?def attention.*?)```", (ROOT / "docs/method.md").read_text("utf-8"), re.S
    )[0]

    def config(name, code):
        (tmp_path / name).write_text(code)
        return small(tints, {"loss.function": runpy.run_path(tmp_path / name)["get_config"]().loss.function})

    results = train(config("first.py", code), tmp_path / "run")
    assert history(tmp_path / "run")[0]["loss/attention"] > 0
    assert train(config("same.py", code.replace("):\n", "):  # a remark\n")), tmp_path / "run") == results
    with pytest.raises(InputError, match=r"loss\.function was 'attention_loss \w+' and is"):
        train(config("edited.py", code.replace("** 2", "** 4", 1)), tmp_path / "run")


def test_a_losss_identity_follows_the_helpers_and_values_that_it_uses(tmp_path):
    def identify(name, weight, power):
        code = f"W = {weight}\ndef helper(x):\n    return x ** {power}\n"
        (tmp_path / name).write_text(code + "def loss(s, t, y):\n    return sum(W * helper(x) for x in s)\n")
        return user_loss.identify(runpy.run_path(tmp_path / name)["loss"])

    assert identify("a.py", 1, 2) == identify("b.py", 1, 2)
    assert len({identify("c.py", 1, 2), identify("d.py", 3, 2), identify("e.py", 1, 3)}) == 3


def test_a_losss_identity_follows_an_objects_fields():
    @dataclasses.dataclass
    class Weighted:
        weight: float

        def __call__(self, student, teacher, targets):
            return self.weight * student[0].sum()

    for form in (lambda loss: loss, lambda loss: loss.__call__):
        first, same, other = (user_loss.identify(form(Weighted(weight))) for weight in (1, 1, 2))
        assert first == same != other


def test_a_loss_for_each_example_is_refused(tints, tmp_path):
    def unreduced(student, teacher, targets):
        return student[0].sum(1)

    with pytest.raises(InputError, match="Take the mean"):
        train(small(tints, {"loss.function": unreduced}), tmp_path)


def test_runs_that_differ_only_in_their_loss_weights_share_one_compiled_step(tints, tmp_path, caplog):
    settings = {"method": "msfd", "train.epochs": 1}
    train(small(tints, settings), tmp_path / "first")
    weighted = {"loss.alpha": 0.5, "loss.beta": 0.25, "loss.gamma": 3, "loss.temperature": 5, "seed": 1}
    caplog.clear()
    with jax.log_compiles():
        train(small(tints, settings | weighted), tmp_path / "second")
    assert "cache hit for 'jit_train_steps'" in caplog.text

    (row,) = history(tmp_path / "second")
    distances = row["loss/classes"] + row["loss/stage1"] + row["loss/stage2"]
    assert row["loss"] == pytest.approx(row["loss/teacher"] / 2 + row["loss/student"] / 4 + distances, 1e-5)


def test_a_loss_that_asks_for_the_weights_gets_them_and_another_is_warned(tints, tmp_path, caplog):
    def asking(student, teacher, targets, weights):
        return 0 * student[0].sum() + weights.gamma + weights.temperature

    def deaf(student, teacher, targets, weights=7.0):
        return 0 * student[0].sum() + weights

    for function, loss in ((asking, 5.5), (deaf, 7)):
        settings = {"loss.function": function, "loss.gamma": 3.5, "train.epochs": 1}
        train(small(tints, settings), folder := tmp_path / function.__name__)
        assert history(folder)[0]["loss"] == loss
        assert ("ignores loss.gamma." in caplog.text) == (function is deaf)


def test_images_without_labels_do_not_shorten_two_stage(tints):
    config = small(tints, {"method": "two_stage", "train.epochs": 0, "train.images": 800})
    dataset = types.SimpleNamespace(train=range(80), unlabeled=[range(1000)])
    assert plan.settled(config, dataset).train.epochs == 10
