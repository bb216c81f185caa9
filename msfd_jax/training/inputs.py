"""What a phase learns from, and how that becomes its networks' input."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from msfd_jax.data.augment import move, relight
from msfd_jax.data.batches import Epoch
from msfd_jax.data.dataset import Dataset

type View = Callable[[PRNGKeyArray, Array], Array]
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
    test: Samples
    classes: int
    view: View
    scale: Callable[[Array], Array]
    """From a stored batch to the view that is scored."""
    unlabeled: Sequence[Samples] = ()

    def epoch(self, batch_size: int) -> Epoch:
        return Epoch(batch_size, len(self.train), sum(map(len, self.unlabeled)))


class Pooled:
    """The labelled samples, and after them the others, whose label is -1."""

    def __init__(self, labeled: Samples, unlabeled: Sequence[Samples]) -> None:
        self._parts = [labeled, *unlabeled]
        self._starts = np.cumsum([0, *map(len, self._parts)])
        self.labels = np.pad(labeled.labels, (0, len(self) - len(labeled)), constant_values=-1)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def pixels(self, indices: np.ndarray | Sequence[int]) -> np.ndarray:
        wanted = np.asarray(indices)
        homes = np.searchsorted(self._starts, wanted, "right") - 1
        found = [part.pixels(wanted[homes == n] - self._starts[n]) for n, part in enumerate(self._parts)]
        return np.concatenate(found)[np.argsort(np.argsort(homes, stable=True))]


def augmented(config: ConfigDict, dataset: Dataset, scale: Callable[[Array], Array]) -> View:
    """`config.train.precision` must name a type by now."""
    deviation = np.divide(dataset.preprocessing.deviation, dataset.preprocessing.divisor, dtype=np.float32)
    moves = {name: config.augment[name] for name in ("turns", "shift", "zoom", "rotate")}

    def view(key: PRNGKeyArray, pixels: Array) -> Array:
        first, second = jax.random.split(key)
        images = scale(move(first, pixels, **moves))
        return relight(second, images, config.augment.light, deviation).astype(config.train.precision)

    return view


def from_pixels(config: ConfigDict, dataset: Dataset) -> Inputs:
    scale, classes = dataset.preprocessing.scale, len(dataset.class_names)
    view = augmented(config, dataset, scale)
    return Inputs(dataset.train, dataset.val, dataset.test, classes, view, scale, dataset.unlabeled)
