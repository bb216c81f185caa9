"""Feeds one phase's compiled steps, reading the next batches while the devices work."""

import functools
from collections.abc import Mapping

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from msfd_jax.data.batches import batch_indices
from msfd_jax.models.networks import Variables
from msfd_jax.training import devices
from msfd_jax.training.feed import choose_feed
from msfd_jax.training.inputs import Inputs, Pooled
from msfd_jax.training.methods import Weights
from msfd_jax.training.step import Batch, Constants, Recipe, State, train_steps

# One call to the devices runs up to this many steps. A stop must wait for the call, so a CPU's are few.
CPU_STEPS, ACCELERATOR_STEPS = 5, 16


def initial_state(recipe: Recipe, trained: Mapping[str, Variables]) -> State:
    """A phase's state before its first step, on the host."""
    params, batch_stats = (
        {role: v[part] for role, v in trained.items()} for part in ("params", "batch_stats")
    )
    optimizer = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(recipe.optimizer.init, params)
    )
    return State(np.zeros((), np.int32), params, batch_stats, optimizer)


def place_constants(
    config: ConfigDict, frozen: Mapping[str, Variables], seed: tuple[int, ...], mesh: Mesh
) -> Constants:
    weights = Weights(*(np.float32(config.loss[name]) for name in Weights._fields))
    key = jax.random.wrap_key_data(devices.replicate(np.random.SeedSequence(seed).generate_state(2), mesh))
    return Constants(devices.replicate(frozen, mesh), devices.replicate(weights, mesh), key)


class Stepper:
    """Holds `state` on the devices, and advances it a few steps at a time, never past an epoch's end."""

    def __init__(
        self,
        config: ConfigDict,
        inputs: Inputs,
        mesh: Mesh,
        recipe: Recipe,
        seed: tuple[int, ...],
        state: State,
        frozen: Mapping[str, Variables],
    ) -> None:
        self._inputs, self._mesh, self._seed = inputs, mesh, seed
        self._unlabeled = recipe.unlabeled_rows
        self._samples = Pooled(inputs.train, inputs.unlabeled) if self._unlabeled else inputs.train
        self._feed = choose_feed(self._samples, mesh)
        self._constants = place_constants(config, frozen, seed, mesh)
        self.batch_size = config.train.batch_size
        self.epoch_steps = inputs.epoch(self.batch_size).steps
        self._most = min(CPU_STEPS if devices.on_cpu() else ACCELERATOR_STEPS, self.epoch_steps)
        self.step, self.state = int(state.step), devices.replicate(state, mesh)
        self._batches = self._read()
        self._run = (
            jax.jit(
                functools.partial(train_steps, recipe), donate_argnums=0, out_shardings=devices.sharding(mesh)
            )
            .lower(self.state, self._constants, self._batches, np.int32(0))
            .compile()
        )

    def _indices(self, step: int) -> np.ndarray:
        labeled, rows = len(self._inputs.train), self._unlabeled
        first = batch_indices(self._seed, step, labeled, self.batch_size - rows)
        if not rows:
            return first
        return np.append(
            first, labeled + batch_indices((*self._seed, 1), step, len(self._samples) - labeled, rows)
        )

    def _read(self) -> Batch:
        indices = np.stack([self._indices(step) for step in range(self.step, self.step + self._most)])

        def targets(indices: np.ndarray) -> np.ndarray:
            labels = self._samples.labels[indices]
            return np.equal.outer(labels, np.arange(self._inputs.classes)).astype(np.float32)

        return Batch(
            self._feed(indices),
            devices.distribute(indices, targets, devices.sharding(self._mesh, None, "data")),
        )

    def advance(self, limit: int = ACCELERATOR_STEPS) -> dict[str, np.ndarray]:
        """Runs the next steps, at most `limit`, and returns each metric's value at each of them."""
        count = min(limit, self._most, self.epoch_steps - self.step % self.epoch_steps)
        self.state, metrics = self._run(self.state, self._constants, self._batches, np.int32(count))
        self.step += count
        self._batches = self._read()
        return {name: values[:count] for name, values in jax.device_get(metrics).items()}
