"""What the first release stored, every later one opens, predicts with and resumes.

When one of these fails, change the code and leave the archive.
"""

import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from msfd_jax import Classifier, InputError, config, files, train
from msfd_jax.training import plan, run_folder
from msfd_jax.training.run import load_data
from tests.runs import flags, history, weights
from tests.store_format_1 import ARCHIVE, variable_shapes


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def settings(run):
    return config.flatten(files.read_json(Path(run, "config.json"))["config"])


@pytest.mark.parametrize(
    ("model", "network"), [("finished", "model"), ("finished/teacher", "teacher"), ("student.onnx", "model")]
)
def test_a_stored_model_predicts_the_recorded_values(model, network):
    answers, classifier = safetensors.numpy.load_file("answers.safetensors"), Classifier.load(model)
    assert tuple(classifier.class_names) == ("<b>", "=1+1", "河流")
    np.testing.assert_allclose(classifier.predict(answers["pixels"]), answers[network], atol=1e-4)


def test_each_architecture_keeps_its_variables():
    shapes = files.read_json(Path("recorded.json"))["shapes"]
    assert {name: variable_shapes(name) for name in shapes} == shapes


def test_a_stopped_run_resumes_to_the_recorded_end():
    added = []
    train(config.make_config(settings("stopped")), "stopped", added.append)
    assert [row["epoch"] for row in added] == [5, 6]
    recorded = files.read_json(Path("recorded.json"))["history"]
    for row, expected in zip(history(Path("stopped")), recorded, strict=True):
        assert row["phase"] == expected.pop("phase")
        assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    for folder in ("model", "teacher"):
        found, expected = (weights(Path(run), folder) for run in ("stopped", "finished"))
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=2e-4, err_msg=name)


def test_a_finished_run_gives_its_results_and_knows_its_training_images(msfd):
    results = files.read_json(Path("finished/results.json"))
    assert train(config.make_config(settings("finished")), "finished") == results
    status, output, _ = msfd("evaluate", "finished", "images")
    assert status == 0
    assert "on 18 images" in output  # 45, less the 27 that it trained on


def test_a_release_that_adds_a_setting_takes_the_run_up(monkeypatch):
    monkeypatch.setitem(config.SETTINGS, "train.novelty", config.Setting(0.0))
    assert train(config.make_config(settings("finished")), "finished")["shipped"] == "student"


def test_a_release_with_other_defaults_names_the_flags_that_take_the_run_up(msfd, monkeypatch):
    given = {key: value for key, value in settings("finished").items() if not key.startswith("loss.")}
    command = ["train", "--config=custom", "--workdir=finished", *flags(given)]
    monkeypatch.setitem(config.SETTINGS, "loss.temperature", config.Setting(77.0))
    monkeypatch.setitem(config.SETTINGS, "loss.pairs", config.Setting(((4, 4),)))
    status, _, errors = msfd(*command)
    assert status == 1
    status, _, errors = msfd(*command, *shlex.split(errors.partition("to continue it, add ")[2]))
    assert status == 0, errors
    assert "finished already" in errors


def test_a_release_that_would_choose_other_epochs_does_not_stretch_the_run(monkeypatch):
    description = files.read_json(file := Path("stopped/config.json"))
    description["config"]["train"]["epochs"] = 0  # as if the six had been chosen automatically
    files.write_json(file, description)
    monkeypatch.setattr(plan, "FEWEST_EPOCHS", 7)
    with pytest.raises(InputError, match=r"add --config\.train\.epochs=6$"):
        train(config.make_config(settings("stopped")), "stopped")
    advised = config.make_config(settings("stopped"), {"train.epochs": 6})
    run_folder.check_data(Path("stopped"), advised, load_data(advised))


def test_a_setting_from_a_later_release_is_named():
    description = files.read_json(file := Path("stopped/config.json"))
    today = config.make_config(settings("stopped"))
    description["config"]["train"]["novelty"] = 1
    files.write_json(file, description)
    with pytest.raises(InputError, match=r"train\.novelty.*Upgrade"):
        train(today, "stopped")
