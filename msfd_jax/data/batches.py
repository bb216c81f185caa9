"""Which examples each step sees: a pure function of the seed and the step, so no iterator has state."""

import functools
from typing import NamedTuple

import numpy as np

# However many images lack labels, they fill at most this share of a batch.
MOST_UNLABELED = 5 / 8


class Epoch(NamedTuple):
    """Enough batches to show every image once, with or without a label."""

    batch_size: int
    labeled: int
    unlabeled: int = 0

    @property
    def unlabeled_rows(self) -> int:
        """How many of a batch's last rows have no label."""
        share = min(self.unlabeled / (self.labeled + self.unlabeled), MOST_UNLABELED)
        return max(int(share * self.batch_size), min(self.unlabeled, 1))

    @property
    def steps(self) -> int:
        rows = self.unlabeled_rows
        return max(-(-self.labeled // (self.batch_size - rows)), -(-self.unlabeled // max(rows, 1)))


@functools.lru_cache(maxsize=4)
def _order(seed: tuple[int, ...], lap: int, examples: int, batch_size: int) -> np.ndarray:
    order = np.random.default_rng((*seed, lap)).permutation(examples)
    return np.resize(order, (Epoch(batch_size, examples).steps, batch_size))


def batch_indices(seed: tuple[int, ...], step: int, examples: int, batch_size: int) -> np.ndarray:
    """Each lap shows every example once, and fills its last batch from its own start."""
    lap, position = divmod(step, Epoch(batch_size, examples).steps)
    return _order(seed, lap, examples, batch_size)[position]
