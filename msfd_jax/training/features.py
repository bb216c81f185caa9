"""A two-stage network's frozen features: computed once for each image and view, and kept with the run."""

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
from tqdm import tqdm

from msfd_jax import files
from msfd_jax.data.dataset import Dataset
from msfd_jax.data.examples import Examples
from msfd_jax.models.networks import Variables
from msfd_jax.training import devices, scoring
from msfd_jax.training.inputs import Inputs

log = logging.getLogger(__name__)

# Whether each view is transposed, and the axes that it flips. Each power of two of them is a group.
_VIEWS = [(turned, axes) for turned in (False, True) for axes in ((), (1, 2), (1,), (2,))]
_PART = 256  # images


@dataclasses.dataclass(frozen=True)
class Features:
    values: Float[np.ndarray, "images views features"]
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, indices: np.ndarray | Sequence[int]) -> np.ndarray:
        return self.values[np.asarray(indices)]


def extract(
    network: nn.Module,
    variables: Variables,
    examples: Examples,
    views: int,
    dataset: Dataset,
    mesh: Mesh,
    folder: Path | None = None,
) -> Features:
    """With a `folder`, each part is kept there as it is computed, and is not computed again."""

    def forward(variables: Variables, pixels: Array) -> Array:
        images = dataset.preprocessing.scale(pixels)
        turned = jnp.stack([jnp.flip(images.swapaxes(1, 1 + t), axes) for t, axes in _VIEWS[:views]])
        return jax.lax.map(lambda x: network.apply(variables, x, method="features"), turned).swapaxes(0, 1)

    placed, parts = devices.replicate(variables, mesh), []
    for start in tqdm(range(0, len(examples), _PART), "Features", leave=False, disable=None):
        file = folder / f"{start}.npz" if folder else None
        part = _read(file) if file else None
        if devices.on_any_host(part is None)[0] or part is None:
            some = examples.select(range(start, min(start + _PART, len(examples))))
            part = scoring.compute(forward, placed, some, mesh)
            if file and devices.is_leader():
                with files.staged(file) as draft:
                    np.savez(draft, values=part)
        parts.append(part)
    return Features(np.concatenate(parts) if parts else np.empty(0), examples.labels)


def _read(file: Path) -> np.ndarray | None:
    """None if the file is missing, or its checksum shows damage."""
    try:
        with np.load(file) as saved:
            return saved["values"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def from_features(
    network: nn.Module, variables: Variables, views: int, dataset: Dataset, mesh: Mesh, folder: Path
) -> Inputs:
    log.info("Computing the features of %d images, in %d views.", len(dataset.train), views)
    train = extract(network, variables, dataset.train, views, dataset, mesh, folder / "train")
    val = extract(network, variables, dataset.val, 1, dataset, mesh, folder / "val")
    return Inputs(train, val, len(dataset.class_names), _any_view, _first_view)


def _any_view(key: PRNGKeyArray, features: Array) -> Array:
    chosen = jax.random.randint(key, (len(features), 1, 1), 0, features.shape[1])
    return jnp.take_along_axis(features, chosen, axis=1)[:, 0]


def _first_view(features: Array) -> Array:
    return features[:, 0]
