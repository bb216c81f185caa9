"""Runs a study, or resumes it, reporting on what has finished after each run."""

import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from msfd_jax import files
from msfd_jax.analysis.report import duration
from msfd_jax.data.tables import list_names
from msfd_jax.errors import InputError
from msfd_jax.inference.model_folder import FORMAT_VERSION
from msfd_jax.studies.design import Run, Settings, Study
from msfd_jax.studies.report import OUTPUTS, finished_runs, write_report
from msfd_jax.training import plan, run_folder
from msfd_jax.training.methods import build_method
from msfd_jax.training.run import load_data, train

log = logging.getLogger(__name__)


class _Forecast:
    """Time left, from the operations that remain: at the rate of the first epoch, then of whole runs."""

    def __init__(self, study: Study, runs: Sequence[Run], workdir: Path, overrides: Settings) -> None:
        self._costs: dict[Run, tuple[int, dict[str, float]]] = {}
        self._operations = self._seconds = self._rate = 0.0
        datasets, by_variant = {}, {}
        for run in runs:
            config = study.config(run._replace(repeat=0), workdir, overrides)
            if (data := repr(config.data)) not in datasets:
                datasets[data] = load_data(config)
            if (key := (run.set, run.variant)) not in by_variant:
                method = build_method(config, teacher_is_trained=bool(study.teacher_of(run.variant)))
                epochs = plan.settled(config, datasets[data]).train.epochs
                by_variant[key] = epochs, plan.epoch_costs(config, method, datasets[data])
            self._costs[run] = by_variant[key]

    def _total(self, run: Run) -> float:
        epochs, costs = self._costs[run]
        return epochs * sum(costs.values())

    def note_epoch(self, runs: Sequence[Run], config: ConfigDict, row: dict[str, Any]) -> None:
        """Takes in a line of the first of `runs`. Epochs on features say nothing of the features' cost."""
        if not self._rate and config.method != "two_stage":
            seconds = row["step"] // row["epoch"] * config.train.batch_size / row["images_per_second"]
            self._rate = self._costs[runs[0]][1][row["phase"]] / seconds
            self.say(runs)

    def note_run(self, run: Run, seconds: float) -> None:
        self._operations, self._seconds = self._operations + self._total(run), self._seconds + seconds
        self._rate = self._operations / self._seconds

    def say(self, runs: Sequence[Run]) -> None:
        if self._rate:
            seconds = sum(map(self._total, runs)) / self._rate
            log.info("Runs left in the study: %d, or about %s.", len(runs), duration(seconds))


def _check_earlier_runs(study: Study, sets: set[str], workdir: Path, overrides: Settings) -> None:
    """A table must not mix runs with other settings or other data, chosen by this command or not."""
    datasets = {}
    for run in finished_runs(study, workdir):
        if run.set in sets:
            config = study.config(run, workdir, overrides)
            if (data := repr((config.data, config.eval))) not in datasets:
                run_folder.check_config(run.folder(workdir), config)
                datasets[data] = load_data(config)
            run_folder.check_data(run.folder(workdir), config, datasets[data])


def _warn_of_gaps(study: Study, runs: Sequence[Run], workdir: Path) -> None:
    if (
        others := {file.parents[1].name for file in workdir.glob("*/*/repeat*/results.json")}
        - study.variants.keys()
    ):
        log.warning(
            "%s also holds runs of %s, which this study's report leaves out.",
            workdir,
            list_names(sorted(others)),
        )
    if (first := next(iter(study.variants))) not in {
        run.variant for run in (*runs, *finished_runs(study, workdir))
    }:
        log.warning("Gains are over %s, which has not run. Add it to --variants.", first)


def run_study(
    study: Study,
    workdir: str | os.PathLike[str],
    overrides: Settings | None = None,
    *,
    sets: Sequence[str] = (),
    variants: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """Trains what is missing of `study` in `workdir`, and returns the rows of its table.

    `overrides` change every run, where its variant does not set the same key. With a `data.source` among
    them and no `sets`, the study runs on that source alone, as the set "custom".
    """
    workdir, overrides = Path(workdir).expanduser(), dict(overrides or {})
    sets = sets or (["custom"] if "data.source" in overrides else list(study.sets))
    study = dataclasses.replace(study, sets={**study.sets, "custom": study.sets.get("custom", {})})
    if {"data.source", "data.splits"} & overrides.keys() and len(sets) > 1:
        raise InputError("data.source and data.splits describe one set. Choose it with --sets.")
    runs = list(study.runs(sets, variants))
    configs = {run: study.config(run, workdir, overrides) for run in runs}
    for config in configs.values():
        plan.check_networks(config)
    waiting = [run for run in runs if not (run.folder(workdir) / "results.json").exists()]
    failures = []

    marker = workdir / "study.json"
    if not marker.exists() and (taken := [name for name in OUTPUTS if (workdir / name).exists()]):
        raise InputError(f"{workdir} is not a study, but already holds {taken[0]}. Choose another --workdir.")
    with run_folder.locked(workdir):
        files.write_json(marker, {"format_version": FORMAT_VERSION})
        _check_earlier_runs(study, {run.set for run in runs}, workdir, overrides)
        _warn_of_gaps(study, runs, workdir)
        forecast = _Forecast(study, waiting, workdir, overrides)
        for number, run in enumerate(waiting):
            log.info("\nRun %d of %d: %s", number + 1, len(waiting), run.folder(workdir))
            forecast.say(left := waiting[number:])
            try:
                watch = functools.partial(forecast.note_epoch, left, configs[run])
                forecast.note_run(run, train(configs[run], run.folder(workdir), watch)["seconds"])
            except Exception as error:  # Whatever ends one run, the others go on.
                log.warning(
                    "This run failed: %s", error, exc_info=not isinstance(error, InputError | OSError)
                )
                failures.append(f"{run.folder(workdir)} ({error})")
            jax.clear_caches()
            write_report(study, workdir)
        rows = write_report(study, workdir)
    log.info("\n%s\nReport: %s", (workdir / "results.md").read_text("utf-8"), workdir / "report.html")
    if failures:
        raise InputError(f"{len(failures)} of {len(runs)} runs failed. The first is {failures[0]}")
    return rows
