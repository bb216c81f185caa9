import csv
import dataclasses
import math

import numpy as np
import pytest
import scipy.stats

from msfd_jax import InputError, Study, files, run_study
from msfd_jax.studies import tables
from msfd_jax.studies.design import Run, load_study
from msfd_jax.studies.report import write_report
from msfd_jax.training import plan
from tests.runs import SMALL, flags, history


def result(accuracy, seconds=10):
    score = {"accuracy": accuracy, "count": 4, "per_class": {"$x$": {}, "b": {}}}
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


def test_the_sweep_and_the_confusion_matrix_are_drawn(tmp_path):
    study = dataclasses.replace(load_study("weights:cpu"), confusion="all=1")
    for run in study.runs(["siri"]):
        files.write_json(run.folder(tmp_path) / "results.json", result(0.5 + run.repeat / 10))
    assert {row["accuracy"] for row in write_report(study, tmp_path)} == {60}
    drawn = {path.name for path in (tmp_path / "figures").glob("*.png")}
    assert drawn == {"siri_gains.png", "siri_sweeps.png", "siri_confusion.png"}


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


def test_a_failed_run_does_not_lose_the_others(tints, tmp_path):
    variants = {"broken": {"student.weights": "missing.safetensors"}, "sound": {}}
    study = Study(variants, {**SMALL, "data.source": tints, "method": "student"}, repeats=1)
    with pytest.raises(InputError, match=r"1 of 2 runs failed.*missing\.safetensors"):
        run_study(study, tmp_path)
    assert "| sound | 1 | 100.00 |" in (tmp_path / "results.md").read_text("utf-8")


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
