"""Noticing input that has the right type and band count but the wrong values."""

import logging

import numpy as np

from msfd_jax.inference.model_folder import ModelCard

log = logging.getLogger(__name__)


class ValueCheck:
    """Call `add` with every batch of prepared pixels, then `warn` once. Its memory is constant."""

    def __init__(self, card: ModelCard) -> None:
        self.card, self.total, self.count = card, np.zeros(len(card.preprocessing.bands)), 0

    def add(self, pixels: np.ndarray) -> None:
        self.total += np.nan_to_num(pixels[:, ::4, ::4]).mean(axis=(1, 2)).sum(axis=0)
        self.count += len(pixels)

    def warn(self) -> None:
        settings = self.card.preprocessing
        means = self.total / max(self.count, 1)
        for band, found, mean, deviation in zip(
            settings.bands, means, settings.mean, settings.deviation, strict=True
        ):
            if self.count and abs(found - mean) > 4 * deviation:
                log.warning("band %d averages %.4g here and %.4g in training.", band, found, mean)
