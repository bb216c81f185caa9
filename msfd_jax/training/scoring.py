"""A network's logits on a whole split, over all devices and always in float32."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh

from msfd_jax.data.dataset import Examples
from msfd_jax.data.preprocessing import Preprocessing
from msfd_jax.models.networks import Variables
from msfd_jax.training import devices
from msfd_jax.training.feed import streaming

# Images on each device at once. A CPU is fastest while the layers' outputs fit its cache.
CPU_BATCH, ACCELERATOR_BATCH = 4, 32


@functools.lru_cache(maxsize=4)
def _forward(network: nn.Module, preprocessing: Preprocessing, mesh: Mesh) -> Callable[..., jax.Array]:
    def forward(variables: Variables, pixels: jax.Array) -> jax.Array:
        with jax.default_matmul_precision(None if devices.on_cpu() else "highest"):
            return network.apply(variables, preprocessing.scale(pixels))[0]

    return jax.jit(forward, out_shardings=devices.sharding(mesh))


def compute_logits(
    network: nn.Module, variables: Variables, examples: Examples, preprocessing: Preprocessing, mesh: Mesh
) -> np.ndarray:
    """One row for each of `examples`. `variables` are on the devices."""
    each = CPU_BATCH * max(1, 200 // preprocessing.image_size) ** 2 if devices.on_cpu() else ACCELERATOR_BATCH
    size, count = each * mesh.size, len(examples)
    forward, feed = _forward(network, preprocessing, mesh), streaming(examples, mesh)
    logits: list[jax.Array] = []
    for start in range(0, count, size):
        logits.append(forward(variables, feed(np.arange(start, start + size).clip(max=count - 1))))
        jax.block_until_ready(logits[-2:-1])  # Read one batch ahead of the devices, and no more.
    return np.concatenate(jax.device_get(logits))[:count]
