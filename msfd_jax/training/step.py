"""The update that every method shares."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped
from ml_collections import ConfigDict

from msfd_jax.data.augment import augment
from msfd_jax.data.preprocessing import Preprocessing
from msfd_jax.models import layers
from msfd_jax.models.networks import Variables
from msfd_jax.training.methods import Loss

Metrics = dict[str, Array]

WARM_UP = 0.15


class State(NamedTuple):
    """All that a step changes. `params` and `batch_stats` are keyed by role: "teacher", "student"."""

    step: Int[Array, ""]
    params: dict[str, Any]
    batch_stats: dict[str, Any]
    optimizer: optax.OptState


class Batch(NamedTuple):
    pixels: Shaped[Array, "*batch size size bands"]  # raw
    targets: Float[Array, "*batch classes"]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that is fixed when a step is compiled."""

    networks: Mapping[str, nn.Module]
    loss: Loss
    optimizer: optax.GradientTransformation
    view: Callable[[PRNGKeyArray, Array], Array]
    """From raw pixels to the input that both networks see."""


def make_recipe(
    config: ConfigDict,
    networks: Mapping[str, nn.Module],
    loss: Loss,
    preprocessing: Preprocessing,
    steps: int,
) -> Recipe:
    """`config.train.precision` must name a type by now."""
    rate = peak = config.train.learning_rate
    if config.train.schedule == "cosine":
        rate = optax.warmup_cosine_decay_schedule(peak / 25, peak, int(WARM_UP * steps), steps)
    optimizer = optax.adamw(
        rate,
        weight_decay=config.train.weight_decay,
        mask=lambda params: jax.tree.map(lambda x: x.ndim > 1, params),
    )

    def view(key: PRNGKeyArray, pixels: Array) -> Array:
        return preprocessing.scale(augment(key, pixels, **config.augment)).astype(config.train.precision)

    return Recipe(networks, loss, optimizer, view)


def train_step(
    recipe: Recipe, state: State, frozen: Mapping[str, Variables], batch: Batch, key: PRNGKeyArray
) -> tuple[State, Metrics]:
    """One update of all the trained networks from one loss. `frozen` ones only run forwards."""
    images = recipe.view(jax.random.fold_in(key, state.step), batch.pixels)

    def objective(params: dict[str, Any]) -> tuple[Array, tuple[dict[str, Any], Metrics]]:
        outputs = {role: recipe.networks[role].apply(variables, images) for role, variables in frozen.items()}
        batch_stats, metrics = {}, {}
        for role in params:
            variables = {"params": params[role], "batch_stats": state.batch_stats[role]}
            outputs[role], updated = recipe.networks[role].apply(
                variables, images, train=True, mutable="batch_stats"
            )
            batch_stats[role] = updated["batch_stats"]
            metrics[f"train_accuracy/{role}"] = jnp.mean(
                outputs[role][0].argmax(-1) == batch.targets.argmax(-1)
            )
        loss, terms = recipe.loss(outputs, batch.targets)
        return loss, (
            batch_stats,
            {"loss": loss, **{f"loss/{name}": x for name, x in terms.items()}, **metrics},
        )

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
        0, count, advance, (state, {name: jnp.zeros(len(batches.pixels)) for name in names})
    )
