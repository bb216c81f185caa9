"""Which examples each step sees: a pure function of the seed and the step, so no iterator has state."""

import functools

import numpy as np


def steps_per_epoch(examples: int, batch_size: int) -> int:
    return -(-examples // batch_size)


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: tuple[int, ...], epoch: int, examples: int, batch_size: int) -> np.ndarray:
    order = np.random.default_rng((*seed, epoch)).permutation(examples)
    return np.resize(order, (steps_per_epoch(examples, batch_size), batch_size))


def batch_indices(seed: tuple[int, ...], step: int, examples: int, batch_size: int) -> np.ndarray:
    """An epoch shows every example once, and fills its last batch from its own start."""
    epoch, position = divmod(step, steps_per_epoch(examples, batch_size))
    return _epoch_order(seed, epoch, examples, batch_size)[position]
