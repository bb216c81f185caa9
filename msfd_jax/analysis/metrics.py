"""How good a set of predictions is. The definitions are scikit-learn's."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from msfd_jax.analysis.calibration import reliability
from msfd_jax.errors import InputError

_Z = NormalDist().inv_cdf(0.975)


def score(
    labels: Int[np.ndarray, " images"],
    probabilities: Float[np.ndarray, "images classes"],
    class_names: Sequence[str],
) -> dict[str, Any]:
    """Accuracy and its companions, as fractions, ready for JSON. What is undefined is None.

    A class with no image here is named in `absent_classes`. It never counts in balanced accuracy, and counts
    in macro-F1 only if it was predicted. `confusion[label][prediction]` holds the counts above zero.
    """
    labels, probabilities = np.asarray(labels), np.asarray(probabilities)
    count, classes = len(labels), len(class_names)
    if not count:
        raise InputError("There are no images to score. Give at least one labelled image.")
    if probabilities.shape != (count, classes):
        raise ValueError(f"Expected probabilities of shape {(count, classes)}, not {probabilities.shape}.")
    if broken := np.count_nonzero(~np.isfinite(probabilities).all(axis=1)):
        raise InputError(
            f"The model's output is not a number for {broken} of {count} images. "
            "Check them for extreme values, or train again with a lower learning rate."
        )
    predictions = probabilities.argmax(axis=1)
    correct = predictions == labels
    true, predicted, hits = (
        np.bincount(x, minlength=classes) for x in (labels, predictions, labels[correct])
    )
    right, by_chance = int(hits.sum()), int(true @ predicted)
    per_class = {
        name: {"count": t, "precision": _ratio(h, p), "recall": _ratio(h, t), "f1": _ratio(2 * h, t + p)}
        for name, t, p, h in zip(class_names, true.tolist(), predicted.tolist(), hits.tolist(), strict=True)
    }
    confusion: dict[str, dict[str, int]] = {name: {} for name in class_names}
    for (label, prediction), times in sorted(Counter(zip(labels, predictions, strict=True)).items()):
        confusion[class_names[label]][class_names[prediction]] = times

    def class_mean(key: str) -> float:
        return float(np.mean([row[key] for row in per_class.values() if row[key] is not None]))

    return {
        "accuracy": right / count,
        "interval": list(wilson_interval(right, count)),
        "count": count,
        "correct": right,
        "balanced_accuracy": class_mean("recall"),
        "macro_f1": class_mean("f1"),
        "kappa": _ratio(right * count - by_chance, count**2 - by_chance),
        "absent_classes": [name for name, row in per_class.items() if not row["count"]],
        "per_class": per_class,
        "confusion": confusion,
        "calibration": reliability(probabilities.max(axis=1), correct),
    }


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson interval of a share, which unlike ± 2 standard errors is sound near 0 and 1."""

    def lower(k: int) -> float:
        return (k + _Z**2 / 2 - _Z * math.sqrt(k * (trials - k) / trials + _Z**2 / 4)) / (trials + _Z**2)

    return lower(successes), 1 - lower(trials - successes)


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value that two classifiers are equally good, given what each alone got right."""
    total = only_first + only_second
    k = np.arange(1, min(only_first, only_second) + 1)
    log_binomials = np.cumsum(np.log(np.r_[1, (total - k + 1) / k]))
    return min(1.0, 2 * float(np.exp(log_binomials - total * math.log(2)).sum()))


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
