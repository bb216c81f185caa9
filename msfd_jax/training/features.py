"""What the two-stage method computes once for each image: frozen features, and a baseline's thumbnail."""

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
from ml_collections import ConfigDict
from tqdm import tqdm

from msfd_jax import files
from msfd_jax.data.dataset import Dataset
from msfd_jax.data.examples import Examples
from msfd_jax.models.networks import Variables
from msfd_jax.models.two_stage import shrink
from msfd_jax.training import devices, scoring
from msfd_jax.training.inputs import Inputs, augmented

log = logging.getLogger(__name__)

# Whether each view is transposed, and the axes that it flips. Each power of two of them is a group.
_VIEWS = [(turned, axes) for turned in (False, True) for axes in ((), (1, 2), (1,), (2,))]
_PART = 256  # images


@dataclasses.dataclass(frozen=True)
class Features:
    values: Float[np.ndarray, "images ..."]
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, indices: np.ndarray | Sequence[int]) -> np.ndarray:
        return self.values[np.asarray(indices)]


def _extract(
    network: nn.Module,
    variables: Variables,
    examples: Examples,
    views: int,
    dataset: Dataset,
    mesh: Mesh,
    folder: Path,
) -> Features:
    """By image and view. Each part is kept in `folder` as it is computed, and is not computed again."""

    def forward(variables: Variables, pixels: Array) -> Array:
        images = dataset.preprocessing.scale(pixels)
        turned = jnp.stack([jnp.flip(images.swapaxes(1, 1 + t), axes) for t, axes in _VIEWS[:views]])
        return jax.lax.map(lambda x: network.apply(variables, x, method="features"), turned).swapaxes(0, 1)

    placed, parts = devices.replicate(variables, mesh), []
    for start in tqdm(range(0, len(examples), _PART), "Features", leave=False, disable=None):
        part = _read(file := folder / f"{start}.npz")
        if devices.on_any_host(part is None)[0] or part is None:
            some = examples.select(range(start, min(start + _PART, len(examples))))
            part = scoring.compute(forward, placed, some, mesh)
            if devices.is_leader():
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
    train, val, test = (
        _extract(network, variables, getattr(dataset, split), count, dataset, mesh, folder / split)
        for split, count in (("train", views), ("val", 1), ("test", 1))
    )
    return Inputs(train, val, test, len(dataset.class_names), _any_view, _first_view)


def from_thumbnails(config: ConfigDict, dataset: Dataset, mesh: Mesh) -> Inputs:
    """The images as the baselines on pixels see them. Shrinking them first spares augmenting at full size."""

    def forward(_: Variables, pixels: Array) -> Array:
        return shrink(dataset.preprocessing.scale(pixels))

    train, val, test = (
        Features(scoring.compute(forward, {}, split, mesh) if len(split) else np.empty(0), split.labels)
        for split in (dataset.train, dataset.val, dataset.test)
    )
    view = augmented(config, dataset, jnp.asarray)
    return Inputs(train, val, test, len(dataset.class_names), view, jnp.asarray)


def _any_view(key: PRNGKeyArray, features: Array) -> Array:
    chosen = jax.random.randint(key, (len(features), 1, 1), 0, features.shape[1])
    return jnp.take_along_axis(features, chosen, axis=1)[:, 0]


def _first_view(features: Array) -> Array:
    return features[:, 0]
