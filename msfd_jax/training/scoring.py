"""A network's outputs on a whole split, over all devices and always in float32."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh

from msfd_jax.models.cost import cpu_batch_size
from msfd_jax.models.networks import Variables
from msfd_jax.training import devices
from msfd_jax.training.feed import streaming
from msfd_jax.training.inputs import Samples

type Forward = Callable[[Variables, jax.Array], jax.Array]

ACCELERATOR_IMAGES = 32


@functools.lru_cache(maxsize=4)
def _compiled(forward: Forward, mesh: Mesh) -> Forward:
    def exact(variables: Variables, pixels: jax.Array) -> jax.Array:
        with jax.default_matmul_precision(None if devices.on_cpu() else "highest"):
            return forward(variables, pixels)

    return jax.jit(exact, out_shardings=devices.sharding(mesh))


def compute(forward: Forward, variables: Variables, examples: Samples, mesh: Mesh) -> np.ndarray:
    """`forward(variables, pixels)`, with one row for each of `examples`. `variables` are on the devices."""
    each = cpu_batch_size(examples.pixels([0])[..., 0].size) if devices.on_cpu() else ACCELERATOR_IMAGES
    size, count = each * mesh.size, len(examples)
    compiled, feed = _compiled(forward, mesh), streaming(examples, mesh)
    rows: list[jax.Array] = []
    for start in range(0, count, size):
        rows.append(compiled(variables, feed(np.arange(start, start + size).clip(max=count - 1))))
        jax.block_until_ready(rows[-2:-1])  # Read one batch ahead of the devices, and no more.
    return np.concatenate(jax.device_get(rows))[:count]


@functools.lru_cache(maxsize=4)
def _logits(network: nn.Module, scale: Callable[[jax.Array], jax.Array]) -> Forward:
    return lambda variables, pixels: network.apply(variables, scale(pixels))[0]


def compute_logits(
    network: nn.Module,
    variables: Variables,
    examples: Samples,
    scale: Callable[[jax.Array], jax.Array],
    mesh: Mesh,
) -> np.ndarray:
    return compute(_logits(network, scale), variables, examples, mesh)
