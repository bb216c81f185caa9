"""A method's networks and log, as its phases change them."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from msfd_jax.data.dataset import Dataset
from msfd_jax.models.networks import Variables, build_network, join_layers, select_layers
from msfd_jax.training import devices, run_folder, starting_point
from msfd_jax.training.checkpoints import Checkpoints
from msfd_jax.training.features import from_features, from_thumbnails
from msfd_jax.training.inputs import Inputs, from_pixels
from msfd_jax.training.loop import run_phase
from msfd_jax.training.methods import Source, build_method
from msfd_jax.training.scoring import compute_logits
from msfd_jax.training.step import State, make_recipe
from msfd_jax.training.stepper import Stepper, initial_state

log = logging.getLogger(__name__)

type Watcher = Callable[[dict[str, Any]], None]
"""Is given each new line of metrics.jsonl."""


class Session:
    """`config` has been through `plan.settled`, and `started` is the time at which this process began it."""

    def __init__(
        self, config: ConfigDict, workdir: Path, dataset: Dataset, mesh: Mesh, started: float
    ) -> None:
        self.config, self.workdir, self.dataset, self.mesh = config, workdir, dataset, mesh
        taught = config.method == "hinton" and starting_point.knows_classes(config.teacher, dataset)
        self.method = build_method(config, teacher_is_trained=taught)
        self.networks, self.variables, self.training_hashes = {}, {}, set(dataset.train.hashes)
        self.training_hashes.update(*(examples.hashes for examples in dataset.unlabeled))
        for name, choice in self.method.networks.items():
            self.networks[name] = network = build_network(
                choice.name, len(dataset.class_names), devices.on_cpu()
            )
            self.training_hashes |= starting_point.inherited_hashes(choice, dataset)
            self.variables[name] = starting_point.starting_variables(
                name, network, choice, dataset, config.seed
            )
        self.history: list[dict[str, Any]] = []
        self._started, self._earlier_seconds = started, 0.0
        self._inputs: dict[Source, Inputs] = {"pixels": from_pixels(config, dataset)}

    @property
    def seconds(self) -> float:
        """Spent on the run so far, by this process and by those that it resumes."""
        return self._earlier_seconds + time.monotonic() - self._started

    def inputs(self, source: Source) -> Inputs:
        """They are computed when first asked for."""
        if source == "features" and source not in self._inputs:
            folder, views = self.workdir / "checkpoints/features", self.config.two_stage.views
            student = self.networks["student"], self.variables["student"]
            self._inputs[source] = from_features(*student, views, self.dataset, self.mesh, folder)
        elif source not in self._inputs:
            self._inputs[source] = from_thumbnails(self.config, self.dataset, self.mesh)
        return self._inputs[source]

    def run(self, number: int, watch: Watcher) -> None:
        """Takes a phase to its end, from its newest checkpoint."""
        config, phase = self.config, self.method.phases[number]
        inputs = self.inputs(phase.inputs)
        trained, frozen = {}, {role: self.variables[name] for role, name in phase.frozen.items()}
        networks = dict(self.networks)
        for role, name in phase.trained.items():
            trained[role] = variables = self.variables[name]
            if kept := starting_point.frozen_layers(config, self.method.networks[name], variables):
                networks[name] = networks[name].clone(frozen=kept)
                frozen[role] = select_layers(variables, kept)
                trained[role] = select_layers(variables, variables["params"].keys() - kept)
        recipe = make_recipe(config, networks, phase, inputs)
        steps = recipe.steps
        if phase.inputs == "features":
            trained = {role: _after_backbone(variables, inputs) for role, variables in trained.items()}
        checkpoints = Checkpoints(self.workdir / "checkpoints" / phase.name)
        state, journal = checkpoints.restore(initial_state(recipe, trained))

        def variables_in(state: State) -> dict[str, Variables]:
            return {
                name: {"params": state.params[role], "batch_stats": state.batch_stats[role]}
                for role, name in phase.trained.items()
            }

        def validate(state: State) -> dict[str, float]:
            accuracies, learned = {}, variables_in(state)
            for role, name in phase.trained.items() if len(inputs.val) and config.eval.each_epoch else ():
                variables = join_layers(devices.replicate(frozen.get(role, {}), self.mesh), learned[name])
                logits = compute_logits(self.networks[name], variables, inputs.val, inputs.scale, self.mesh)
                accuracies[name] = float(np.mean(logits.argmax(1) == inputs.val.labels))
            return accuracies

        def publish() -> None:
            self._write_history(journal.epochs)
            watch(journal.epochs[-1])

        if journal.epochs:
            self._write_history(journal.epochs)
        if state.step < steps:
            verb = "Resuming" if state.step else "Starting"
            log.info("%s %s at step %d of %d. Compiling.", verb, phase.name, state.step, steps)
            stepper = Stepper(config, inputs, self.mesh, recipe, (config.seed, number), state, frozen)
            del state
            run_phase(phase, stepper, journal, checkpoints, steps, validate, publish, self._started)
            state, self._started = stepper.state, time.monotonic()
        for name, learned in jax.device_get(variables_in(state)).items():
            self.variables[name] = join_layers(self.variables[name], learned)
        self.history += journal.epochs
        self._earlier_seconds += journal.seconds

    def _write_history(self, epochs: list[dict[str, Any]]) -> None:
        try:
            if devices.is_leader():
                run_folder.write_history(self.workdir, self.history + epochs)
        except PermissionError as error:  # Windows cannot replace a file that a viewer has open.
            log.warning("The log is not up to date: %s", error)


def _after_backbone(variables: Variables, features: Inputs) -> Variables:
    """A two-stage network's other variables, with the statistics that standardise its features."""
    values = features.train.pixels(np.arange(len(features.train)))
    statistics = {"mean": values.mean((0, 1), np.float64), "variance": values.var((0, 1), np.float64)}
    return {
        "params": {"cnn": variables["params"]["cnn"]},
        "batch_stats": {"cnn": variables["batch_stats"]["cnn"], **jax.tree.map(np.float32, statistics)},
    }
