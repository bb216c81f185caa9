"""Noticing input that has the right type and band count but the wrong values: an offset, a scale, BGR.

An image's colour is the mean of each band, followed by each band's deviation within the image. One class's
images can lie far from the training set's mean, so input is compared with a sample of training colours.
"""

import logging
from typing import TYPE_CHECKING

import numpy as np

from msfd_jax.inference.model_folder import ModelCard

if TYPE_CHECKING:
    from msfd_jax.data.examples import Examples

log = logging.getLogger(__name__)

_SAMPLE = 256  # colours kept of the training images, and at most of the input
_MANY = 16  # images whose median is no longer an outlier's


def sample_colours(examples: "Examples") -> tuple[tuple[float, ...], ...]:
    """`ModelCard.colours` for a model that trained on `examples`."""
    indices = balanced_sample(examples.labels, _SAMPLE)
    colours = (_colour(examples.pixels(index)[0]) for index in indices[:, None])
    return tuple(tuple(float(f"{value:.5g}") for value in colour) for colour in colours)


def balanced_sample(labels: np.ndarray, count: int) -> np.ndarray:
    """About `count` indices, shared equally among the classes and spread evenly through each."""
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    share = -(-count // len(classes))
    return np.unique([members[i * len(members) // share] for members in classes for i in range(share)])


def _colour(image: np.ndarray) -> np.ndarray:
    bands = image[::2, ::2].transpose(2, 0, 1).astype(np.float64, order="C")
    if image.dtype.kind == "f":  # Masks are slow, and integers need none.
        bands = np.ma.masked_invalid(bands)
    return np.concatenate([np.ma.filled(x, np.nan) for x in (bands.mean((1, 2)), bands.std((1, 2)))])


class ValueCheck:
    """Call `add` with every batch of prepared pixels, then `warn` once. Its memory is constant."""

    def __init__(self, card: ModelCard) -> None:
        self.card = card
        self._colours: list[np.ndarray] = []
        self._seen, self._stride = 0, 1

    def add(self, pixels: np.ndarray) -> None:
        for image in pixels:
            if self._seen % self._stride == 0:
                self._colours.append(_colour(image))
                if len(self._colours) == _SAMPLE:
                    self._colours, self._stride = self._colours[::2], 2 * self._stride
            self._seen += 1

    def warn(self) -> str | None:
        """Logs and returns a warning that names the bands concerned, if one is due."""
        width = 2 * len(self.card.preprocessing.bands)
        found, known = (np.reshape(colours, (-1, width)) for colours in (self._colours, self.card.colours))
        found, known = (colours[~np.isnan(colours).any(axis=1)] for colours in (found, known))
        warning = (self._swapped(found, known) or self._shifted(found, known)) if len(found) else None
        if warning:
            log.warning("%s", warning)
        return warning

    def _shifted(self, found: np.ndarray, known: np.ndarray) -> str | None:
        settings = self.card.preprocessing
        deviation, count = np.array(settings.deviation), len(settings.bands)
        means = known[:, :count] if len(known) else settings.mean + np.outer([-2, 2], deviation)
        # Many images may all be of the most extreme class, whose median is no further out than `tail`.
        tail, margin = (0.5 / len(self.card.class_names), 0.5) if len(found) >= _MANY else (0, 1.5)
        low, high = np.quantile(means, [tail, 1 - tail], axis=0)
        typical = np.median(found[:, :count], axis=0)
        far = np.maximum(low - typical, typical - high) > margin * deviation + 1e-4 * np.abs(high)
        if not far.any():
            return None
        first, *others = np.flatnonzero(far)
        also = f" (also band {', '.join(str(settings.bands[i]) for i in others)})" if others else ""
        return (
            f"Band {settings.bands[first]} averages {typical[first]:.5g} here and {settings.mean[first]:.5g} "
            f"in the training images{also}, so the classes may be wrong. Check the order of the bands, their "
            "scale and any offset, such as Sentinel-2's 1000."
        )

    def _swapped(self, found: np.ndarray, known: np.ndarray) -> str | None:
        bands, deviation = self.card.preprocessing.bands, self.card.preprocessing.deviation
        if len(bands) < 3 or len(known) < _MANY or min(deviation[:3]) <= 0:
            return None

        def features(colours: np.ndarray, order: list[int]) -> np.ndarray:
            return (colours.reshape(len(colours), 2, -1)[..., order] / deviation[:3]).reshape(-1, 6)

        known = features(known, [0, 1, 2])
        # Whitening gives hue, which varies little, as much weight as brightness.
        whiten = np.linalg.inv(np.linalg.cholesky(np.cov(known.T) + 1e-4 * np.eye(6))).T

        def strangeness(order: list[int]) -> float:
            distances = np.linalg.norm((features(found, order)[:, None] - known) @ whiten, axis=2)
            return np.log(np.sort(distances, axis=1)[:, :4].mean(axis=1) + 0.01).mean()

        # On three public sets, this difference averages -0.5 or less, with a deviation of 0.4 an image.
        if strangeness([0, 1, 2]) - strangeness([2, 1, 0]) < 0.15 + len(found) ** -0.5:
            return None
        return (
            f"Band {bands[0]} looks like the training images' band {bands[2]}, and the reverse, so the "
            "classes may be wrong. Check the order of the bands: OpenCV and many cameras give BGR."
        )
