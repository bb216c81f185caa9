"""What a phase learns from, and how that becomes its networks' input."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from msfd_jax.data.augment import augment
from msfd_jax.data.dataset import Dataset

View = Callable[[PRNGKeyArray, Array], Array]
"""From a stored batch to a random view of it, which all the networks see."""


class Samples(Protocol):
    """`Examples`, or features that stand in for their pixels."""

    @property
    def labels(self) -> np.ndarray: ...

    def __len__(self) -> int: ...

    def pixels(self, indices: np.ndarray | Sequence[int]) -> np.ndarray: ...


class Inputs(NamedTuple):
    train: Samples
    val: Samples
    classes: int
    view: View
    scale: Callable[[Array], Array]
    """From a stored batch to the view that is scored."""


def from_pixels(config: ConfigDict, dataset: Dataset) -> Inputs:
    """`config.train.precision` must name a type by now."""
    scale = dataset.preprocessing.scale

    def view(key: PRNGKeyArray, pixels: Array) -> Array:
        return scale(augment(key, pixels, **config.augment)).astype(config.train.precision)

    return Inputs(dataset.train, dataset.val, len(dataset.class_names), view, scale)
