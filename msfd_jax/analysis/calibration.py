"""Making confidence mean what it says, and measuring whether it does (Guo et al., 2017)."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

BINS = 10
TEMPERATURE_RANGE = (0.05, 20.0)


def fit_temperature(logits: Float[np.ndarray, "images classes"], labels: Int[np.ndarray, " images"]) -> float:
    """The divisor of the logits that makes the labels most likely. It changes no prediction.

    Plain maximum likelihood drives confidence to 100% when every image is right. So, as in Platt scaling,
    each of N labels is believed only (N + 1) / (N + 2); the rest goes to the likeliest other class.
    """
    logits = np.asarray(logits, np.float64)
    if not len(labels):
        return 1.0
    logits = logits - logits.max(axis=1, keepdims=True)
    is_label = np.arange(logits.shape[1]) == np.asarray(labels)[:, None]
    rivals = logits.max(axis=1, where=~is_label, initial=logits.min())
    doubt = 1 / (len(labels) + 2)
    target = np.mean((1 - doubt) * logits[is_label] + doubt * rivals)

    # The loss is convex in 1 / T, and least where the expected logit equals the target's.
    low, high = TEMPERATURE_RANGE
    for _ in range(20):
        middle = (low * high) ** 0.5
        weights = np.exp(logits / middle)
        too_sure = np.mean((weights * logits).sum(axis=1) / weights.sum(axis=1)) > target
        low, high = (middle, high) if too_sure else (low, middle)
    return middle


def reliability(
    confidence: Float[np.ndarray, " images"], correct: Bool[np.ndarray, " images"]
) -> dict[str, Any]:
    """The expected calibration error, and the bins of equal width (low, high] that hold any image."""
    # In the confidence's own type, so that a float32 0.8 is on the edge and not just above it.
    inner_edges = (np.arange(1, BINS) / BINS).astype(confidence.dtype)
    index = np.searchsorted(inner_edges, confidence)
    bins: list[dict[str, Any]] = [
        {
            "range": [i / BINS, (i + 1) / BINS],
            "count": int(np.sum(index == i)),
            "confidence": float(confidence[index == i].mean(dtype=np.float64)),
            "accuracy": float(correct[index == i].mean()),
        }
        for i in np.unique(index).tolist()
    ]
    error = sum(row["count"] * abs(row["accuracy"] - row["confidence"]) for row in bins) / len(confidence)
    return {"error": error, "bins": bins}
