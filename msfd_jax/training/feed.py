"""Examples' pixels on the devices."""

from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh

from msfd_jax.training import devices
from msfd_jax.training.inputs import Samples

type Feed = Callable[[np.ndarray], jax.Array]
"""From indices whose last axis is the batch to their raw pixels, sharded along that axis."""


def streaming(examples: Samples, mesh: Mesh) -> Feed:
    """Reads from the decoded cache, so memory does not grow with the set."""

    def read(indices: np.ndarray) -> np.ndarray:
        pixels = examples.pixels(indices.ravel())
        return pixels.reshape(indices.shape + pixels.shape[1:])

    return lambda indices: devices.distribute(indices, read, _by_batch(mesh, indices))


def resident(examples: Samples, mesh: Mesh) -> Feed:
    """Keeps a copy of the set on each device, so the host sends only indices."""
    pixels = devices.replicate(examples.pixels(np.arange(len(examples))), mesh)
    take = jax.jit(lambda pixels, indices: pixels[indices])
    return lambda indices: take(pixels, devices.distribute(indices, np.array, _by_batch(mesh, indices)))


def choose_feed(examples: Samples, mesh: Mesh) -> Feed:
    """A single host's accelerators hold a set that takes under an eighth of their memory."""
    memory = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", 0)
    fits = 8 * len(examples) * examples.pixels([0]).nbytes < memory
    return (resident if fits and jax.process_count() == 1 else streaming)(examples, mesh)


def _by_batch(mesh: Mesh, indices: np.ndarray) -> jax.NamedSharding:
    return devices.sharding(mesh, *[None] * (indices.ndim - 1), "data")
