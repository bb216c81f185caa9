import csv
import json
import shutil

import numpy as np
import pytest


def read(folder):
    with (folder / "predictions.csv").open(encoding="utf-8-sig") as table:
        return json.loads((folder / "results.json").read_bytes()), list(csv.DictReader(table))


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", ["folder", "onnx"])
def test_the_test_split_scores_as_the_plain_network_does(run, exported, reference, msfd, tmp_path, form):
    model, test = run.folder if form == "folder" else exported, run.dataset.test
    status, out, err = msfd("evaluate", model, run.source, "--splits", run.folder / "splits.csv")
    results, rows = read(tmp_path / "evaluation")
    expected = reference(run.card, run.variables, test.pixels(np.arange(24)))
    assert status == 0 and "on 24 images" in out and "warning" not in err
    assert [row["path"].lstrip("'") for row in rows] == list(test.paths)
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], expected.max(axis=1), atol=1e-4)
    assert results["test"]["student"]["accuracy"] == np.mean(expected.argmax(axis=1) == test.labels)
    sizes = [leaf.size for layer in run.variables["params"].values() for leaf in layer.values()]
    assert results["networks"]["student"]["parameters"] == sum(sizes)


@pytest.mark.parametrize("form", ["folder", "onnx"])
def test_training_images_and_unknown_classes_are_left_out(run, exported, msfd, tmp_path, form):
    """The source lacks the model's first class and has a new last one, so its indices are not the model's."""
    for name in ("forest", "河流"):
        (tmp_path / "set" / name).mkdir(parents=True)
        for image in (run.source / name).iterdir():
            shutil.copy(image, tmp_path / "set" / name / f"renamed {image.name}")
    shutil.copytree(run.source / "=1+1", tmp_path / "set" / "雪")
    status, _, err = msfd("evaluate", run.folder if form == "folder" else exported, "set", "--output", "out")
    results, rows = read(tmp_path / "out")
    assert status == 0 and results["left_out"] == {"training_images": 48, "unknown_classes": 40}
    assert len(rows) == 32 and all(row["label"] == row["prediction"] for row in rows)
    for text in (err, (tmp_path / "out/report.html").read_text(encoding="utf-8")):
        assert "48 that the model trained on" in text and "雪" in text and "=1+1" in text


def test_nothing_to_score_is_an_error(run, exported, msfd, tmp_path):
    status, _, err = msfd(
        "evaluate", exported, run.source, "--splits", run.folder / "splits.csv", "--split=train"
    )
    assert status == 1 and "trained on every image" in err
    for name in ("a", "b"):
        shutil.copytree(run.source / "forest", tmp_path / "set" / name)
    status, _, err = msfd("evaluate", exported, "set")
    assert status == 1 and "knows no class" in err
    assert not (tmp_path / "evaluation").exists()


def test_neither_a_run_nor_the_source_is_overwritten(run, exported, msfd, tmp_path):
    assert "training run" in msfd("evaluate", exported, run.source, "--output", run.folder)[2]
    (tmp_path / "predictions.csv").write_text("path,label\n")
    assert "is an input" in msfd("evaluate", exported, "predictions.csv", "--output", ".")[2]
    assert (tmp_path / "predictions.csv").read_text() == "path,label\n"
    assert not (run.folder / "results.json").exists()
