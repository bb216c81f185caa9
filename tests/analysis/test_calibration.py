import numpy as np
import pytest
from scipy.special import softmax

from msfd_jax.analysis.calibration import fit_temperature, reliability


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_recovers_the_temperature_that_drew_the_labels(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (10_000, 6))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.03)


@pytest.mark.parametrize(("count", "classes", "margin"), [(3, 2, 8), (20, 2, 1), (60, 6, 12), (60, 45, 3)])
def test_a_set_that_is_all_right_earns_only_laplaces_confidence(count, classes, margin):
    labels = np.arange(count) % classes
    logits = margin * np.eye(classes)[labels]
    confidence = softmax(logits / fit_temperature(logits, labels), axis=1).max(axis=1)
    assert confidence == pytest.approx((count + 1) / (count + 2), abs=1e-4)


def test_degenerate_input_gives_a_usable_temperature():
    assert fit_temperature(np.zeros((0, 3)), np.zeros(0, int)) == 1
    huge_and_wrong = np.array([[1e30, -1e30]] * 5, np.float32)
    assert fit_temperature(huge_and_wrong, np.ones(5, int)) == pytest.approx(20, rel=1e-4)


def test_calibration_error_by_hand():
    confidence = np.array([1, 0.92, 0.8, 0.72, 0.35], np.float32)
    result = reliability(confidence, np.array([True, False, True, True, False]))
    assert [(row["range"], row["count"], row["accuracy"]) for row in result["bins"]] == [
        ([0.3, 0.4], 1, 0),
        ([0.7, 0.8], 2, 1),
        ([0.9, 1], 2, 0.5),
    ]
    assert result["error"] == pytest.approx((0.35 + 2 * (1 - 0.76) + 2 * (0.96 - 0.5)) / 5)
