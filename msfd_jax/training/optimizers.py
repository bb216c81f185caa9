"""The optimisers that phases use. Weight decay and max-norm apply to kernels only."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

type Schedule = Callable[[float], optax.ScalarOrSchedule]
"""From a peak learning rate to the rate at each step."""
type Builder = Callable[[ConfigDict, Schedule], optax.GradientTransformation]

MOMENTUM, WEIGHT_DECAY, MAX_NORM = 0.9, 5e-4, 3.0


def _kernels(params: Any) -> Any:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def adamw(config: ConfigDict, schedule: Schedule) -> optax.GradientTransformation:
    """The last layer of a pretrained network has more to learn than the rest, and learns faster."""

    def heads(params: Any) -> Any:
        return {
            role: {layer: layer == "head" and bool(config[role].weights) for layer in layers}
            for role, layers in params.items()
        }

    train = config.train
    return optax.chain(
        optax.adamw(schedule(train.learning_rate), weight_decay=train.weight_decay, mask=_kernels),
        optax.masked(optax.scale(train.head_factor), heads),
    )


def _within_max_norm(update: Array, kernel: Array | None) -> Array:
    """Shortens an update so that no unit's incoming weights end longer than `MAX_NORM`."""
    moved = update + jnp.asarray(kernel)
    norms = jnp.sqrt(jnp.square(moved).sum(tuple(range(moved.ndim - 1)), keepdims=True))
    return update - moved * (1 - MAX_NORM / jnp.maximum(norms, MAX_NORM))


def sgd_with_max_norm(config: ConfigDict, schedule: Schedule) -> optax.GradientTransformation:
    """The two-stage paper's."""
    return optax.chain(
        optax.add_decayed_weights(WEIGHT_DECAY, _kernels),
        optax.sgd(schedule(config.two_stage.learning_rate), MOMENTUM),
        optax.masked(optax.stateless_with_tree_map(_within_max_norm), _kernels),
    )
