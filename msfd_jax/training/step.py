"""The update that every method shares."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped
from ml_collections import ConfigDict

from msfd_jax.data.augment import cutmix
from msfd_jax.data.batches import MOST_UNLABELED
from msfd_jax.models import layers
from msfd_jax.models.networks import Variables, join_layers
from msfd_jax.training.inputs import Inputs, View
from msfd_jax.training.methods import Loss, Phase, Weights

type Metrics = dict[str, Array]

WARM_UP = 0.15
SHARPENING, RAMP = 3, 0.3


class State(NamedTuple):
    """All that a step changes. `params` and `batch_stats` are keyed by role: "teacher", "student"."""

    step: Int[Array | np.ndarray, ""]
    params: dict[str, Any]
    batch_stats: dict[str, Any]
    optimizer: optax.OptState


class Batch(NamedTuple):
    inputs: Shaped[Array, "..."]  # raw pixels, or features
    targets: Float[Array, "*batch classes"]  # one-hot, or zeros for an image without a label


class Constants(NamedTuple):
    """All that stays the same through a phase, and can differ between runs that share a compiled step."""

    frozen: Mapping[str, Variables]
    """By role, the layers that only run forwards: a whole network's, or its first stages'."""
    weights: Weights
    key: PRNGKeyArray


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that is fixed when a step is compiled."""

    networks: Mapping[str, nn.Module]
    loss: Loss
    optimizer: optax.GradientTransformation
    view: View
    steps: int
    smoothing: float
    cutmix: float
    unlabeled_rows: int


def make_recipe(
    config: ConfigDict, networks: Mapping[str, nn.Module], phase: Phase, inputs: Inputs
) -> Recipe:
    """`networks` holds every network that `phase` names."""
    epoch = inputs.epoch(config.train.batch_size)
    steps = config.train.epochs * epoch.steps

    def schedule(peak: float) -> optax.ScalarOrSchedule:
        if config.train.schedule == "constant":
            return peak
        return optax.warmup_cosine_decay_schedule(peak / 25, peak, int(WARM_UP * steps), steps)

    cast = {role: networks[name] for role, name in {**phase.trained, **phase.frozen}.items()}
    rows = epoch.unlabeled_rows if len(cast) > 1 else 0  # Without a teacher, nothing labels them.
    optimizer = phase.optimizer(config, schedule)
    mixing = 0 if phase.inputs == "features" else config.augment.cutmix
    return Recipe(cast, phase.loss, optimizer, inputs.view, steps, config.loss.label_smoothing, mixing, rows)


def _targets(recipe: Recipe, labels: Array, outputs: Mapping[str, layers.Outputs], step: ArrayLike) -> Array:
    """Smoothed labels. Where there is none, the networks' sharpened guess, trusted more as they learn."""
    if not recipe.unlabeled_rows:
        return optax.smooth_labels(labels, recipe.smoothing)
    guess = jax.lax.stop_gradient(jax.nn.softmax(jnp.stack([x[0] for x in outputs.values()])).mean(0))
    guess = jax.nn.softmax(SHARPENING * jnp.log(guess))
    known, ramp = labels.any(-1, keepdims=True), jnp.minimum(step / (RAMP * recipe.steps), 1)
    # The labelled rows weigh as a whole batch does, and the others at most as much.
    weight = jnp.where(known, 1 / known.mean(), ramp / MOST_UNLABELED)
    return weight * optax.smooth_labels(jnp.where(known, labels, guess), recipe.smoothing)


def train_step(recipe: Recipe, state: State, constants: Constants, batch: Batch) -> tuple[State, Metrics]:
    """One update of all the trained networks from one loss."""
    frozen, weights, key = constants
    view_key, mix_key, dropout_key = jax.random.split(jax.random.fold_in(key, state.step), 3)
    images, labels = recipe.view(view_key, batch.inputs), batch.targets
    labeled = len(images) - recipe.unlabeled_rows
    if recipe.cutmix:  # An image with a label is never mixed with one without.
        partners = np.concatenate([np.roll(rows, 1) for rows in np.split(np.arange(len(images)), [labeled])])
        images, labels = cutmix(mix_key, images, labels, partners, recipe.cutmix)

    def objective(params: dict[str, Any]) -> tuple[Array, tuple[dict[str, Any], Metrics]]:
        outputs: dict[str, Any] = {
            role: recipe.networks[role].apply(frozen[role], images) for role in frozen if role not in params
        }
        batch_stats, metrics = {}, {}
        for role in params:
            learning = {"params": params[role], "batch_stats": state.batch_stats[role]}
            variables = join_layers(frozen.get(role, {}), learning)
            outputs[role], updated = recipe.networks[role].apply(
                variables, images, train=True, mutable="batch_stats", rngs={"dropout": dropout_key}
            )
            batch_stats[role] = {layer: updated["batch_stats"][layer] for layer in state.batch_stats[role]}
            right = outputs[role][0].argmax(-1) == batch.targets.argmax(-1)
            metrics[f"train_accuracy/{role}"] = right[:labeled].mean()
        loss, terms = recipe.loss(outputs, _targets(recipe, labels, outputs, state.step), weights)
        metrics |= {"loss": loss} | {f"loss/{name}": term for name, term in terms.items()}
        return loss, (batch_stats, metrics)

    gradients, (batch_stats, metrics) = jax.grad(objective, has_aux=True)(state.params)
    updates, optimizer = recipe.optimizer.update(gradients, state.optimizer, state.params)
    # Early on, the running statistics move faster, so that even a short run keeps none of its starting ones.
    haste = jnp.maximum(2 / (state.step + 2) / (1 - layers.MOMENTUM), 1)
    batch_stats = optax.incremental_update(batch_stats, state.batch_stats, haste)
    return State(state.step + 1, optax.apply_updates(state.params, updates), batch_stats, optimizer), metrics


def train_steps(
    recipe: Recipe, state: State, constants: Constants, batches: Batch, count: Array
) -> tuple[State, Metrics]:
    """`train_step` on the first `count` of several stacked batches, with each metric's value at each.

    Several steps in one call share the cost of dispatch and, on a CPU, that of faulting in the memory.
    """
    step = jax.jit(lambda state, batch: train_step(recipe, state, constants, batch))  # Traced only once.

    def advance(index: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = step(carry[0], jax.tree.map(lambda x: x[index], batches))
        return state, {name: values.at[index].set(metrics[name]) for name, values in carry[1].items()}

    names = jax.eval_shape(step, state, jax.tree.map(lambda x: x[0], batches))[1]
    return jax.lax.fori_loop(
        0, count, advance, (state, {name: jnp.zeros(len(batches.inputs)) for name in names})
    )
