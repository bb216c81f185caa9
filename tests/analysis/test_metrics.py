import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as reference

from msfd_jax.analysis.metrics import mcnemar, score, wilson_interval
from msfd_jax.errors import InputError

NAMES = list("abcde")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
@example([(2, 2), (2, 2)])
def test_scores_equal_scikit_learns(pairs):
    labels, predictions = np.array(pairs).T
    result = score(labels, np.eye(5)[predictions], NAMES)

    assert json.loads(json.dumps(result, allow_nan=False)) == result
    for key, expected in {
        "accuracy": reference.accuracy_score(labels, predictions),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, predictions),
        "macro_f1": reference.f1_score(labels, predictions, average="macro"),
        "kappa": reference.cohen_kappa_score(labels, predictions),
    }.items():
        np.testing.assert_allclose(np.array(result[key], float), expected, atol=1e-12, err_msg=key)
    np.testing.assert_allclose(
        np.array(
            [[result["per_class"][n][k] for n in NAMES] for k in ("precision", "recall", "f1", "count")],
            float,
        ),
        reference.precision_recall_fscore_support(
            labels, predictions, labels=range(5), average=None, zero_division=np.nan
        ),
    )
    np.testing.assert_array_equal(
        [[result["confusion"][label].get(prediction, 0) for prediction in NAMES] for label in NAMES],
        reference.confusion_matrix(labels, predictions, labels=range(5)),
    )


def test_absent_classes_are_named_and_do_not_lower_balanced_accuracy():
    result = score(np.array([0, 0, 3, 3]), np.eye(5)[[0, 1, 3, 3]], NAMES)
    assert result["absent_classes"] == ["b", "c", "e"]
    assert result["balanced_accuracy"] == (0.5 + 1) / 2
    assert result["per_class"]["c"] == {"count": 0, "precision": None, "recall": None, "f1": None}


def test_nothing_to_score_and_nan_are_refused():
    with pytest.raises(InputError, match="no images"):
        score(np.zeros(0, int), np.zeros((0, 5)), NAMES)
    with pytest.raises(InputError, match="1 of 2 images"):
        score(np.array([0, 0]), np.array([[1, 0], [np.nan, np.nan]]), NAMES[:2])


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (1, 1), (0, 30), (30, 30), (7, 19), (456, 480)])
def test_interval_equals_scipys(successes, trials):
    low, high = wilson_interval(successes, trials)
    assert (low, high) == pytest.approx(tuple(binomtest(successes, trials).proportion_ci(method="wilson")))
    assert 0 <= low <= successes / trials <= high <= 1


@pytest.mark.parametrize(("first", "second"), [(0, 6), (5, 5), (9, 2), (4000, 4200)])
def test_mcnemar_is_a_binomial_test(first, second):
    assert mcnemar(first, second) == pytest.approx(binomtest(first, first + second).pvalue)


def test_identical_classifiers_do_not_differ():
    assert mcnemar(0, 0) == 1
