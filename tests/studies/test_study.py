import csv
import dataclasses
import math

import numpy as np
import pytest
import scipy.stats

from msfd_jax import InputError, Study, files, run_study
from msfd_jax.studies import figures, tables
from msfd_jax.studies.design import Run, load_study
from msfd_jax.studies.report import write_report
from msfd_jax.training import plan
from tests.runs import SMALL, flags, history


def result(accuracy, seconds=10):
    score = {"accuracy": accuracy, "count": 400, "per_class": {"$x$": {}, "b": {}}}
    score["confusion"] = {"$x$": {"$x$": 1, "b": 1}, "b": {"b": 2}}
    return {"test": {"student": score}, "shipped": "student", "networks": {}, "seconds": seconds}


def test_gains_are_paired_by_repeat_with_students_interval():
    study = Study({"alone": {}, "taught": {"teacher.weights": "@alone"}})
    alone, taught = [0.80, 0.90, 0.85, 0.5], [0.82, 0.91, 0.88]
    results = {Run("custom", "alone", repeat): result(x) for repeat, x in enumerate(alone)}
    results |= {Run("custom", "taught", repeat): result(x, 5) for repeat, x in enumerate(taught)}
    first, second = tables.summarise(study, results)
    interval = scipy.stats.ttest_rel(taught, alone[:3]).confidence_interval()
    assert (first["repeats"], first["gain"]) == (4, None)
    assert (second["accuracy"], second["deviation"]) == pytest.approx((87, math.sqrt(21)))
    assert (second["gain"], second["seconds"]) == pytest.approx((2, 15))
    assert (second["gain_low"], second["gain_high"]) == pytest.approx(100 * np.array(interval))


def test_gains_that_agree_by_chance_keep_an_interval_and_validation_is_named():
    results = {}
    for repeat, variant in np.ndindex(2, 2):
        results[Run("custom", "ab"[variant], repeat)] = found = result(0.5 + variant / 100)
        found["val"] = found.pop("test")
    rows = tables.summarise(Study({"a": {}, "b": {}}), results)
    assert rows[1]["gain_high"] == pytest.approx(1 + 12.706 * 0.25 / math.sqrt(2), abs=1e-3)
    assert tables.markdown("custom", rows).startswith("| custom, on validation |")


def test_tables_keep_text_as_text():
    row = tables.summarise(
        Study({"a_b": {}}, paper={"custom": {"a_b": "5% | <i>"}}), {Run("custom", "a_b", 0): result(0.5)}
    )
    assert r"a\_b & 1 & 50.00 &  & 5\% \textbar{} \textless{}i\textgreater{}" in tables.latex("custom", row)
    assert r"| a_b | 1 | 50.00 |  | 5% \| \<i\> |" in tables.markdown("custom", row)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("methods", 70),
        ("methods:cpu", 42),
        ("weights", 140),
        ("weights:cpu", 84),
        ("stage_terms:cpu", 72),
        ("two_stage", 6),
    ],
)
def test_shipped_studies_are_sound_and_share_each_repeats_split(name, count, tmp_path):
    study = load_study(name)
    configs = {run: study.config(run, tmp_path, {}) for run in study.runs()}
    assert len(configs) == count
    assert {(run.repeat, c.seed, c.data.split_seed) for run, c in configs.items()} == {
        (repeat,) * 3 for repeat in range(study.repeats)
    }
    for run in dataclasses.replace(study, repeats=1).runs(["siri"]):
        plan.check_networks(configs[run])


def test_the_sweep_and_the_confusion_matrix_are_drawn(tmp_path, monkeypatch):
    study = dataclasses.replace(load_study("weights:cpu"), confusion="all=1")
    for run in study.runs(["siri"]):
        files.write_json(run.folder(tmp_path) / "results.json", result(0.5 + run.repeat / 10))
        config = study.config(run, tmp_path, {"loss.gamma": 0.3})
        files.write_json(run.folder(tmp_path) / "config.json", {"config": config.to_dict()})
    made, draw = [], figures.sweeps
    monkeypatch.setattr(figures, "sweeps", lambda *given: made.append(draw(*given)) or made[-1])
    assert {row["accuracy"] for row in write_report(study, tmp_path)} == {60}
    drawn = {path.name for path in (tmp_path / "figures").glob("*.png")}
    assert drawn == {"siri_gains.png", "siri_sweeps.png", "siri_confusion.png"}
    assert made[0].axes[2].get_xticks().tolist() == [0, 0.25, 0.3, 0.5, 0.75]


@pytest.mark.parametrize(
    ("overrides", "key", "lengths"),
    [
        ({}, "epochs", [10, 40, 10]),
        ({"train.epochs": 60}, "epochs", [60, 240, 60]),
        ({"train.epochs": 0, "train.images": 500}, "images", [500, 2000, 500]),
    ],
)
def test_the_longer_variant_stays_longer(overrides, key, lengths, tmp_path):
    study = dataclasses.replace(load_study("teaching"), repeats=1)
    assert [study.config(run, tmp_path, overrides).train[key] for run in study.runs(["siri"])] == lengths


def test_the_methods_study_shares_its_teacher_and_resumes(msfd, tints, tmp_path):
    settings = {**SMALL, "data.source": tints, "train.epochs": 2}
    words = ["study", "--config=methods:cpu", f"--workdir={tmp_path}", "--repeats=1", *flags(settings)]
    status, _, log = msfd(*words, "--variants", "student", "hinton")
    assert status == 0, log
    assert log.index("Runs left in the study: 3, or about") < log.index("Epoch 2")
    runs = {name: tmp_path / "custom" / name / "repeat0" for name in ("student", "teacher", "hinton")}
    assert len({(folder / "splits.csv").read_bytes() for folder in runs.values()}) == 1
    assert {row["phase"] for row in history(runs["hinton"])} == {"student"}
    rows = {row["row"]: row for row in csv.DictReader((tmp_path / "results.csv").read_text().splitlines())}
    alone, taught = (
        files.read_json(runs[n] / "results.json")["test"]["student"] for n in ("student", "hinton")
    )
    assert float(rows["hinton"]["gain"].lstrip("'")) == pytest.approx(
        100 * (taught["accuracy"] - alone["accuracy"])
    )
    assert (tmp_path / "figures/custom_tsne.pdf").exists()

    status, _, log = msfd(*words, "--variants", "student", "hinton")
    assert (status, "Compiling" in log) == (0, False)
    status, _, log = msfd(*words, "--variants", "classes_only", "--config.train.epochs=3")
    assert (status, "Compiling" in log) == (1, False)
    assert "train.epochs was 2 and is 3" in log


def test_a_failed_run_does_not_lose_the_others(tints, tmp_path, caplog):
    variants = {"broken": {"student.weights": "missing.safetensors"}, "sound": {}}
    study = Study(variants, {**SMALL, "data.source": tints, "method": "student"}, repeats=1)
    with pytest.raises(InputError, match=r"1 of 2 runs failed.*missing\.safetensors"):
        run_study(study, tmp_path)
    assert "| sound | 1 | 100.00 |" in (tmp_path / "results.md").read_text("utf-8")

    run_study(dataclasses.replace(study, variants={"first": {}, "other": {}}), tmp_path, variants=["other"])
    assert "also holds runs of sound" in caplog.text and "Gains are over first" in caplog.text


@pytest.mark.parametrize(
    "variants", [{}, {"../up": {}}, {"a": {}, "A": {}}, {"a": {"teacher.weights": "@b"}, "b": {}}]
)
def test_an_impossible_design_is_refused(variants):
    with pytest.raises(InputError):
        Study(variants)


def test_another_folders_report_is_not_overwritten(tints, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not a study"):
        run_study(Study({"a": {}}), tmp_path, {"data.source": tints})
    assert (tmp_path / "report.html").read_text() == "mine"
