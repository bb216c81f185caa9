"""From a config to a finished run folder."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from msfd_jax import files
from msfd_jax.config import checked
from msfd_jax.data.batches import steps_per_epoch
from msfd_jax.data.dataset import Dataset, load_dataset
from msfd_jax.errors import InputError
from msfd_jax.models.networks import Variables, build_network
from msfd_jax.training import devices, run_folder, starting_point
from msfd_jax.training.checkpoints import Checkpoints
from msfd_jax.training.finish import finish
from msfd_jax.training.loop import run_phase
from msfd_jax.training.methods import Method, build_method
from msfd_jax.training.scoring import compute_logits
from msfd_jax.training.step import State, make_recipe
from msfd_jax.training.stepper import Stepper, initial_state

log = logging.getLogger(__name__)

# With `train.epochs=0`, a phase sees about this many images, within these numbers of epochs.
IMAGES_SEEN, FEWEST_EPOCHS, MOST_EPOCHS = 17_000, 5, 40


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains `config` in `workdir`, or resumes it there, and returns what results.json holds."""
    started, config, workdir = time.monotonic(), checked(config), Path(workdir)
    _check_networks(config)
    mesh = devices.make_mesh(config.train.batch_size)
    run_folder.check_config(workdir, config)
    dataset = load_dataset(**config.data, read_test=config.eval.split == "test")
    if not len(getattr(dataset, config.eval.split)):
        raise InputError(
            f"eval.split is {config.eval.split}, and that split is empty. Set data.validation above 0."
        )

    with run_folder.locked(workdir) if devices.is_leader() else contextlib.nullcontext():
        if run_folder.check_config(workdir, config) not in (None, dataset.fingerprint):
            raise InputError(
                f"{workdir} holds a run on other images, labels or splits. Choose another --workdir."
            )
        finished = (workdir / "results.json").exists()
        devices.on_any_host(False)
        if finished:
            log.info("This run has finished already.")
            if devices.is_leader():
                run_folder.describe(workdir, config, dataset)
        else:
            _train(config, workdir, dataset, mesh, started)
        devices.on_any_host(False)

    results = files.read_json(workdir / "results.json")
    for name, score in results[config.eval.split].items():
        log.info(
            "%s: %.2f%% of %d %s images", name, 100 * score["accuracy"], score["count"], config.eval.split
        )
    log.info("Report: %s", workdir / "report.html")
    return results


def _check_networks(config: ConfigDict) -> None:
    networks = {name: build_network(choice.name, 2) for name, choice in build_method(config).networks.items()}
    if config.method == "msfd":
        starting_point.check_pairs(config, **networks)


def _train(config: ConfigDict, workdir: Path, dataset: Dataset, mesh: Mesh, started: float) -> None:
    method = build_method(
        config, config.method == "hinton" and starting_point.knows_classes(config.teacher, dataset)
    )
    networks, variables, hashes = {}, {}, set(dataset.train.hashes)
    for name, choice in method.networks.items():
        networks[name] = build_network(choice.name, len(dataset.class_names), tuned=devices.on_cpu())
        hashes |= starting_point.inherited_hashes(choice, dataset)
        variables[name] = starting_point.starting_variables(
            name, networks[name], choice, dataset, config.seed
        )
    if devices.is_leader():
        run_folder.describe(workdir, config, dataset)

    config = checked(config)  # A copy, in which to settle what the data and the hardware decide.
    config.train.precision = devices.choose_precision(config.train.precision)
    config.train.epochs = config.train.epochs or int(
        np.clip(round(IMAGES_SEEN / len(dataset.train)), FEWEST_EPOCHS, MOST_EPOCHS)
    )
    hosts = f" on {jax.process_count()} hosts" * (jax.process_count() > 1)
    log.info(
        "Devices: %d × %s%s, computing in %s",
        mesh.size,
        mesh.devices[0].device_kind,
        hosts,
        config.train.precision,
    )

    training = _Training(config, workdir, dataset, mesh, method, networks, variables, started)
    for number in range(len(method.phases)):
        training.run(number)
    finish(
        config,
        workdir,
        dataset,
        mesh,
        method,
        networks,
        training.variables,
        hashes,
        training.history,
        training.seconds,
    )


@dataclasses.dataclass
class _Training:
    """A method's networks and log, as its phases leave them."""

    config: ConfigDict
    workdir: Path
    dataset: Dataset
    mesh: Mesh
    method: Method
    networks: Mapping[str, nn.Module]
    variables: dict[str, Variables]
    started: float
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    seconds: float = 0.0

    def run(self, number: int) -> None:
        config, dataset, phase = self.config, self.dataset, self.method.phases[number]
        steps = config.train.epochs * steps_per_epoch(len(dataset.train), config.train.batch_size)
        cast = {role: self.networks[name] for role, name in {**phase.trained, **phase.frozen}.items()}
        recipe = make_recipe(config, cast, phase.loss, dataset.preprocessing, steps)
        trained, frozen = (
            {role: self.variables[name] for role, name in roles.items()}
            for roles in (phase.trained, phase.frozen)
        )
        checkpoints = Checkpoints(self.workdir / "checkpoints" / phase.name)
        state, journal = checkpoints.restore(initial_state(recipe, trained))

        def variables_in(state: State) -> dict[str, Variables]:
            return {
                name: {"params": state.params[role], "batch_stats": state.batch_stats[role]}
                for role, name in phase.trained.items()
            }

        def validate(state: State) -> dict[str, float]:
            logits = {
                name: compute_logits(
                    self.networks[name], variables, dataset.val, dataset.preprocessing, self.mesh
                )
                for name, variables in variables_in(state).items()
                if len(dataset.val)
            }
            return {name: float(np.mean(x.argmax(1) == dataset.val.labels)) for name, x in logits.items()}

        def publish() -> None:
            if devices.is_leader():
                run_folder.write_history(self.workdir, self.history + journal.epochs)

        if state.step < steps:
            log.info(
                "%s %s at step %d of %d. Compiling.",
                "Resuming" if state.step else "Starting",
                phase.name,
                state.step,
                steps,
            )
            stepper = Stepper(config, dataset, self.mesh, recipe, (config.seed, number), state, frozen)
            del state
            run_phase(
                phase,
                stepper,
                journal,
                checkpoints,
                steps=steps,
                batch_size=config.train.batch_size,
                validate=validate,
                publish=publish,
                started=self.started,
            )
            state = stepper.state
        publish()
        self.variables |= jax.device_get(variables_in(state))
        self.history += journal.epochs
        self.seconds += journal.seconds
        self.started = time.monotonic()
