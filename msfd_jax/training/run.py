"""From a config to a finished run folder."""

import contextlib
import logging
import os
import time
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from msfd_jax import files
from msfd_jax.config import SETTINGS, checked
from msfd_jax.data.dataset import Dataset, load_dataset
from msfd_jax.errors import InputError
from msfd_jax.training import devices, plan, run_folder, starting_point, user_loss
from msfd_jax.training.finish import finish
from msfd_jax.training.methods import Weights, build_method
from msfd_jax.training.session import Session, Watcher

log = logging.getLogger(__name__)


def train(
    config: ConfigDict, workdir: str | os.PathLike[str], on_epoch: Watcher = lambda _: None
) -> dict[str, Any]:
    """Trains `config` in `workdir`, or resumes it there, and returns what results.json holds.

    `on_epoch` is given each new line of metrics.jsonl.
    """
    started, asked = time.monotonic(), config.get("method")
    config, workdir = checked(config), Path(workdir).expanduser()
    plan.check_networks(config)
    mesh = devices.make_mesh(config.train.batch_size)
    run_folder.check_config(workdir, config)
    for choice in () if (workdir / "results.json").exists() else build_method(config).networks.values():
        starting_point.check_weights(choice)
    dataset = load_data(config)

    with run_folder.locked(workdir) if devices.is_leader() else contextlib.nullcontext():
        run_folder.check_data(workdir, config, dataset)
        (finished,) = devices.on_any_host((workdir / "results.json").exists())
        settled = plan.settled(config, dataset)
        session = None if finished else Session(settled, workdir, dataset, mesh, started)
        if devices.is_leader():
            run_folder.describe(workdir, config, settled, dataset)
        if session:
            hosts = f" on {jax.process_count()} hosts" * (jax.process_count() > 1)
            kind, precision = mesh.devices[0].device_kind, settled.train.precision
            log.info("Devices: %d × %s%s, computing in %s", mesh.size, kind, hosts, precision)
            if asked == "auto" and config.method == "student":
                log.info("The student trains alone. --config.method=msfd adds a teacher.")
            _warn_of_unused(config)
            for number in range(len(session.method.phases)):
                session.run(number, on_epoch)
            finish(session)
        else:
            log.info("This run has finished already.")
        devices.on_any_host(False)

    results, split = files.read_json(workdir / "results.json"), config.eval.split
    for name, score in results[split].items():
        log.info("%s: %.2f%% of %d %s images", name, 100 * score["accuracy"], score["count"], split)
    log.info("Report: %s", workdir / "report.html")
    return results


def _warn_of_unused(config: ConfigDict) -> None:
    if config.method == "two_stage" and config.data.unlabeled:
        log.warning("two_stage does not learn from data.unlabeled. method=msfd does.")
    changed = [
        f"loss.{key}" for key in Weights._fields if config.loss[key] != SETTINGS[f"loss.{key}"].default
    ]
    if changed and config.loss.function and not user_loss.takes_weights(config.loss.function):
        log.warning("loss.function has no parameter `weights`, so it ignores %s.", ", ".join(changed))


def load_data(config: ConfigDict) -> Dataset:
    dataset = load_dataset(**config.data, read_test=config.eval.split == "test")
    if not len(getattr(dataset, config.eval.split)):
        raise InputError(
            f"eval.split is {config.eval.split}, and that split is empty. Set data.validation above 0."
        )
    return dataset
