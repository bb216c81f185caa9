"""The update that every method shares."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped
from ml_collections import ConfigDict

from msfd_jax.models import layers
from msfd_jax.models.networks import Variables
from msfd_jax.training.inputs import View
from msfd_jax.training.methods import Loss, Phase

Metrics = dict[str, Array]

WARM_UP = 0.15


class State(NamedTuple):
    """All that a step changes. `params` and `batch_stats` are keyed by role: "teacher", "student"."""

    step: Int[Array | np.ndarray, ""]
    params: dict[str, Any]
    batch_stats: dict[str, Any]
    optimizer: optax.OptState


class Batch(NamedTuple):
    inputs: Shaped[Array, "..."]  # raw pixels, or features
    targets: Float[Array, "*batch classes"]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that is fixed when a step is compiled."""

    networks: Mapping[str, nn.Module]
    loss: Loss
    optimizer: optax.GradientTransformation
    view: View


def make_recipe(
    config: ConfigDict, networks: Mapping[str, nn.Module], phase: Phase, view: View, steps: int
) -> Recipe:
    """`networks` holds every network that `phase` names."""

    def schedule(peak: float) -> optax.ScalarOrSchedule:
        if config.train.schedule == "constant":
            return peak
        return optax.warmup_cosine_decay_schedule(peak / 25, peak, int(WARM_UP * steps), steps)

    cast = {role: networks[name] for role, name in {**phase.trained, **phase.frozen}.items()}
    return Recipe(cast, phase.loss, phase.optimizer(config, schedule), view)


def train_step(
    recipe: Recipe, state: State, frozen: Mapping[str, Variables], batch: Batch, key: PRNGKeyArray
) -> tuple[State, Metrics]:
    """One update of all the trained networks from one loss. `frozen` ones only run forwards."""
    key = jax.random.fold_in(key, state.step)
    images, dropout_key = recipe.view(key, batch.inputs), jax.random.fold_in(key, 2**31)

    def objective(params: dict[str, Any]) -> tuple[Array, tuple[dict[str, Any], Metrics]]:
        outputs: dict[str, Any] = {
            role: recipe.networks[role].apply(variables, images) for role, variables in frozen.items()
        }
        batch_stats, metrics = {}, {}
        for role in params:
            variables = {"params": params[role], "batch_stats": state.batch_stats[role]}
            outputs[role], updated = recipe.networks[role].apply(
                variables, images, train=True, mutable="batch_stats", rngs={"dropout": dropout_key}
            )
            batch_stats[role] = updated["batch_stats"]
            right = outputs[role][0].argmax(-1) == batch.targets.argmax(-1)
            metrics[f"train_accuracy/{role}"] = right.mean()
        loss, terms = recipe.loss(outputs, batch.targets)
        metrics |= {"loss": loss} | {f"loss/{name}": term for name, term in terms.items()}
        return loss, (batch_stats, metrics)

    gradients, (batch_stats, metrics) = jax.grad(objective, has_aux=True)(state.params)
    updates, optimizer = recipe.optimizer.update(gradients, state.optimizer, state.params)
    # Early on, the running statistics move faster, so that even a short run keeps none of its starting ones.
    haste = jnp.maximum(2 / (state.step + 2) / (1 - layers.MOMENTUM), 1)
    batch_stats = optax.incremental_update(batch_stats, state.batch_stats, haste)
    return State(state.step + 1, optax.apply_updates(state.params, updates), batch_stats, optimizer), metrics


def train_steps(
    recipe: Recipe,
    state: State,
    frozen: Mapping[str, Variables],
    batches: Batch,
    key: PRNGKeyArray,
    count: Array,
) -> tuple[State, Metrics]:
    """`train_step` on the first `count` of several stacked batches, with each metric's value at each.

    Several steps in one call share the cost of dispatch and, on a CPU, that of faulting in the memory.
    """
    step = jax.jit(lambda state, batch: train_step(recipe, state, frozen, batch, key))  # Traced only once.

    def advance(index: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = step(carry[0], jax.tree.map(lambda x: x[index], batches))
        return state, {name: values.at[index].set(metrics[name]) for name, values in carry[1].items()}

    names = jax.eval_shape(step, state, jax.tree.map(lambda x: x[0], batches))[1]
    return jax.lax.fori_loop(
        0, count, advance, (state, {name: jnp.zeros(len(batches.inputs)) for name in names})
    )
