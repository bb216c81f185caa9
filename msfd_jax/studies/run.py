"""Runs a study, or resumes it, reporting on what has finished after each run."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from msfd_jax.analysis.report import duration
from msfd_jax.errors import InputError
from msfd_jax.studies.design import Run, Settings, Study
from msfd_jax.studies.report import finished_runs, write_report
from msfd_jax.training import plan, run_folder
from msfd_jax.training.methods import build_method
from msfd_jax.training.run import load_data, train

log = logging.getLogger(__name__)


class _Forecast:
    """Time left, from the operations that remain and the rate of the epochs seen so far."""

    def __init__(self, study: Study, runs: Sequence[Run], workdir: Path, overrides: Settings) -> None:
        self._costs: dict[Run, tuple[int, dict[str, float]]] = {}
        self._operations = self._seconds = 0.0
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

    def note(self, run: Run, row: dict[str, Any], images: int) -> bool:
        """Takes in a line of a run's metrics, and says whether it was the first."""
        first = not self._seconds
        self._operations += self._costs[run][1].get(row["phase"], 0)
        self._seconds += images / row["images_per_second"]
        return first

    def say(self, runs: Sequence[Run]) -> None:
        if self._operations and runs:
            left = sum(epochs * sum(costs.values()) for epochs, costs in map(self._costs.__getitem__, runs))
            seconds = left * self._seconds / self._operations
            log.info("The study has %d runs left: about %s of training.", len(runs), duration(seconds))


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
    workdir, overrides = Path(workdir), dict(overrides or {})
    if "data.source" in overrides and not sets:
        study, sets = dataclasses.replace(study, sets={"custom": {}, **study.sets}), ["custom"]
    if {"data.source", "data.splits"} & overrides.keys() and len(sets or study.sets) > 1:
        raise InputError("data.source and data.splits describe one set. Choose it with --sets.")
    runs = list(study.runs(sets, variants))
    configs = {run: study.config(run, workdir, overrides) for run in runs}
    for config in configs.values():
        plan.check_networks(config)
    waiting = [run for run in runs if not (run.folder(workdir) / "results.json").exists()]
    failures = []

    with run_folder.locked(workdir):
        _check_earlier_runs(study, {run.set for run in runs}, workdir, overrides)
        forecast = _Forecast(study, waiting, workdir, overrides)
        for number, run in enumerate(waiting):
            log.info("\nRun %d of %d: %s", number + 1, len(waiting), run.folder(workdir))
            forecast.say(left := waiting[number:])

            def watch(row: dict[str, Any], run: Run = run, left: list[Run] = left) -> None:
                if forecast.note(run, row, row["step"] // row["epoch"] * configs[run].train.batch_size):
                    forecast.say(left)

            try:
                train(configs[run], run.folder(workdir), watch)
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
