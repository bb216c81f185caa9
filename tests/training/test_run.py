import csv
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from msfd_jax import Classifier, InputError, files, train
from msfd_jax.inference.export import export
from msfd_jax.training import run_folder
from tests.data.samples import save_raster
from tests.runs import assert_same_run, history, small, stop_after, tinted_folders, weights


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_the_run_folder_and_predict_agree(unbroken, tints):
    folder = unbroken()
    results, rows = files.read_json(folder / "results.json"), table(folder / "predictions.csv")
    assert {name: score["accuracy"] for name, score in results["test"].items()} == {
        "student": 1,
        "teacher": 1,
    }
    assert {row["path"] for row in rows} == {
        r["path"] for r in table(folder / "splits.csv") if r["split"] == "test"
    }
    assert len(rows) == results["test"]["student"]["count"] == 9  # which two devices do not divide

    found = Classifier.load(folder).predict([tints / files.unescape_cell(row["path"]) for row in rows])
    np.testing.assert_allclose(found.max(1), [float(row["confidence"]) for row in rows], atol=1e-4)

    log = history(folder)
    assert [row["step"] for row in log] == [4, 8, 12, 16, 20, 24]  # 27 images, in batches of 8
    for row in log:
        distances = row["loss/classes"] + row["loss/stage1"] + row["loss/stage2"]
        assert row["loss"] == pytest.approx(
            row["loss/teacher"] + row["loss/student"] + distances / 3, rel=1e-5
        )
    events = EventAccumulator(str(folder)).Reload().Scalars("joint/loss")
    assert [event.value for event in events] == pytest.approx([row["loss"] for row in log])
    assert "<b>" not in (folder / "report.html").read_text("utf-8")


def test_a_moved_run_on_moved_data_resumes_exactly(unbroken, tints, tmp_path):
    with pytest.raises(SystemExit):
        train(small(shutil.copytree(tints, tmp_path / "images")), tmp_path / "before", stop_after(3))
    moved, rows = (tmp_path / "before").rename(tmp_path / "after"), []
    description = files.read_json(moved / "config.json")
    files.write_json(moved / "config.json", description | {"versions": {"jax": "0.1"}})
    train(small((tmp_path / "images").rename(tmp_path / "elsewhere")), moved, rows.append)
    assert rows[0]["epoch"] > 1
    assert_same_run(moved, unbroken())


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, unbroken, tints, tmp_path, caplog):
    folder = shutil.copytree(
        unbroken(), tmp_path / "run", ignore=shutil.ignore_patterns("results.json", "model")
    )
    files_in_newest = [path for path in (folder / "checkpoints/joint/24").rglob("*") if path.is_file()]
    largest = max(files_in_newest, key=lambda path: path.stat().st_size)
    content = np.fromfile(largest, np.uint8)
    content[::50] ^= 1
    largest.unlink()
    if damage != "delete":
        content[: None if damage == "flip" else 100].tofile(largest)
    rows = []
    train(small(tints), folder, rows.append)
    assert "24 is damaged" in caplog.text
    assert rows[0]["epoch"] > 1
    assert_same_run(folder, unbroken())


def test_a_run_does_not_start_anew_when_no_checkpoint_reads(unbroken, tints, tmp_path):
    folder = shutil.copytree(
        unbroken(), tmp_path / "run", ignore=shutil.ignore_patterns("results.json", "notes")
    )
    with pytest.raises(InputError, match="No checkpoint"):
        train(small(tints), folder)
    assert len(list(folder.glob("checkpoints/joint/*"))) == 2


def test_ctrl_c_saves_and_a_second_one_does_not_wait(tints, tmp_path):
    with pytest.raises(KeyboardInterrupt, match="step 4 of 24"):
        train(small(tints), tmp_path, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(small(tints), tmp_path, lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert [path.name for path in tmp_path.glob("checkpoints/joint/*")] == ["4"]


def test_other_work_in_a_used_folder_is_refused(unbroken, tints, tmp_path):
    folder = shutil.copytree(unbroken(), tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=r"loss\.gamma was 1\.0 and is 0\.5"):
        train(small(tints, {"loss.gamma": 0.5}), folder)
    with pytest.raises(InputError, match="other images"):
        train(small(tinted_folders(tmp_path / "other", seed=1)), folder)
    with run_folder.locked(folder), pytest.raises(InputError, match="Another run is using"):
        train(small(tints), folder)
    assert all(path.read_bytes() == content for path, content in before.items() if path.name != ".lock")

    for part in ("checkpoints", "model"):
        shutil.rmtree(folder / part)
    with pytest.raises(InputError, match="another config"):
        train(small(tints, {"seed": 1}), folder)
    files.write_json(folder / "config.json", {"format_version": 99})
    with pytest.raises(InputError, match="format_version 99"):
        train(small(tints), folder)
    (folder / "config.json").unlink()
    with pytest.raises(InputError, match="not a run folder"):
        train(small(tints), folder)


def test_a_loss_that_turns_nan_is_named_and_the_checkpoint_stays(tints, tmp_path, monkeypatch):
    from msfd_jax.training.stepper import Stepper

    def poison(stepper, advance=Stepper.advance):
        if stepper.step == 8:
            stepper.state.params["teacher"]["head"]["bias"] *= np.nan
        return advance(stepper)

    monkeypatch.setattr(Stepper, "advance", poison)
    with pytest.raises(InputError, match="step 9, in its terms: classes, teacher"):
        train(small(tints), tmp_path)
    assert "4" in {path.name for path in (tmp_path / "checkpoints/joint").iterdir()} <= {"4", "8"}


def test_two_unbalanced_classes_and_under_one_batch_train_in_bfloat16(tmp_path):
    source = tinted_folders(tmp_path / "images", (300, 3))
    changes = {
        "method": "student",
        "train.batch_size": 256,
        "train.epochs": 30,
        "train.precision": "bfloat16",
    }
    score = train(small(source, changes), tmp_path / "run")["test"]["student"]
    assert [row["count"] for row in score["per_class"].values()] == [1, 60]
    rare, common = (row["recall"] for row in score["per_class"].values())
    assert (common, score["balanced_accuracy"]) == (1, (rare + 1) / 2)
    assert history(tmp_path / "run")[-1]["loss"] < history(tmp_path / "run")[0]["loss"] / 2
    assert {array.dtype for array in weights(tmp_path / "run").values()} == {np.dtype("float32")}


def test_a_class_that_shows_only_above_255_in_band_5_is_learned_and_exported(tmp_path):
    rng = np.random.default_rng(0)
    for number, index in np.ndindex(2, 30):
        pixels = rng.integers(300, 4000, (16, 16, 6), np.uint16)
        pixels[..., 4] = rng.normal(1000 + 512 * number, 100, (16, 16))
        save_raster(tmp_path / f"chips/class{number}/{index}.tif", pixels)
    results = train(small(tmp_path / "chips", {"method": "student"}), tmp_path / "run")
    assert results["test"]["student"]["accuracy"] >= 0.95
    export(tmp_path / "run", tmp_path / "model.onnx")
    assert Classifier.load(tmp_path / "model.onnx").predict([pixels])[0].argmax() == 1


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="needs Linux")
def test_one_host_opens_no_network_socket(tints, tmp_path):
    def sockets():
        lines = [
            line
            for path in Path("/proc/net").glob("[tu][cd]p*")
            for line in path.read_text().splitlines()[1:]
        ]
        ours = {path.resolve().name for path in Path("/proc/self/fd").iterdir()}
        return ours & {f"socket:[{line.split()[9]}]" for line in lines}

    before, during = sockets(), []
    train(small(tints), tmp_path, lambda _: during.append(sockets() - before))
    assert during == [set()] * 6
