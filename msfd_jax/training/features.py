"""A two-stage network's frozen features: computed once for each image and view, and kept with the run."""

import contextlib
import dataclasses
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from msfd_jax import files
from msfd_jax.data.dataset import Dataset
from msfd_jax.models.networks import Variables
from msfd_jax.training import devices, scoring
from msfd_jax.training.inputs import Inputs, Samples

log = logging.getLogger(__name__)

# Whether each view is transposed, and the axes that it flips. Each power of two of them is a group.
_VIEWS = [(turned, axes) for turned in (False, True) for axes in ((), (1, 2), (1,), (2,))]


@dataclasses.dataclass(frozen=True)
class Features:
    values: Float[np.ndarray, "images views features"]
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, indices: np.ndarray | Sequence[int]) -> np.ndarray:
        return self.values[np.asarray(indices)]


def extract(
    network: nn.Module, variables: Variables, examples: Samples, views: int, dataset: Dataset, mesh: Mesh
) -> Features:
    def forward(variables: Variables, pixels: Array) -> Array:
        images = dataset.preprocessing.scale(pixels)
        turned = jnp.stack([jnp.flip(images.swapaxes(1, 1 + t), axes) for t, axes in _VIEWS[:views]])
        return jax.lax.map(lambda x: network.apply(variables, x, method="features"), turned).swapaxes(0, 1)

    if not len(examples):
        return Features(np.empty((0, views, 0), np.float32), examples.labels)
    return Features(
        scoring.compute(forward, devices.replicate(variables, mesh), examples, mesh), examples.labels
    )


def from_features(
    network: nn.Module, variables: Variables, views: int, dataset: Dataset, mesh: Mesh, file: Path
) -> Inputs:
    """The features of the training and validation images, from `file` if it holds them."""
    stored = None
    with (
        contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(file) as saved,
    ):
        stored = Features(saved["train"], dataset.train.labels), Features(saved["val"], dataset.val.labels)
    if devices.on_any_host(stored is None)[0] or stored is None:
        log.info("Computing the features of %d images, in %d views.", len(dataset.train), views)
        stored = (
            extract(network, variables, dataset.train, views, dataset, mesh),
            extract(network, variables, dataset.val, 1, dataset, mesh),
        )
        if devices.is_leader():
            with files.staged(file) as draft:
                np.savez(draft, train=stored[0].values, val=stored[1].values)
    return Inputs(*stored, len(dataset.class_names), _any_view, _first_view)


def _any_view(key: PRNGKeyArray, features: Array) -> Array:
    chosen = jax.random.randint(key, (len(features), 1, 1), 0, features.shape[1])
    return jnp.take_along_axis(features, chosen, axis=1)[:, 0]


def _first_view(features: Array) -> Array:
    return features[:, 0]
