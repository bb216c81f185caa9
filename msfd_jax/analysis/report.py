"""report.html: one page, with no script and no link to anything outside it."""

import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from msfd_jax.analysis import figures
from msfd_jax.analysis.metrics import mcnemar, wilson_interval
from msfd_jax.config import flatten

_WHOLE_MATRIX = 45  # The most classes that the confusion matrix shows in full.
_PART_MATRIX = 24  # How many it shows of a larger set.


def template(name: str) -> jinja2.Template:
    """One of this package's pages. It escapes all that it is given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("msfd_jax.analysis", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=_percent, decimal=_decimal, amount=_amount, duration=duration)
    environment.filters["commas"] = "{:,}".format
    environment.tests["east_asian"] = lambda text: "W" in map(unicodedata.east_asian_width, text)
    return environment.get_template(name)


def render(
    *,
    split: str,
    results: Mapping[str, Any],
    history: Sequence[Mapping[str, Any]],
    config: Mapping[str, Any],
    **shown: Any,
) -> str:
    """The page for `results`, as results.json holds them. `shown` goes to the template as it is."""
    shipped = results["shipped"]
    scores = {shipped: results[split][shipped], **results[split]}
    score = scores[shipped]
    confusions = sorted(
        (
            (label, prediction, count)
            for label, row in score["confusion"].items()
            for prediction, count in row.items()
            if label != prediction
        ),
        key=lambda confusion: -confusion[2],
    )
    phases = []
    for name, group in itertools.groupby(history, lambda row: row["phase"]):
        rows = list(group)
        phases.append((name, rows, figures.training_charts(rows, list(scores))))

    return template("report.html").render(
        split=split,
        results=results,
        shipped=shipped,
        scores=scores,
        score=score,
        phases=phases,
        confusions=confusions,
        matrix_classes=_matrix_classes(list(score["per_class"]), confusions),
        reliability=figures.reliability_chart(score["calibration"]["bins"]),
        wilson_interval=wilson_interval,
        settings=flatten(config).items(),
        **shown,
    )


def compare(
    labels: np.ndarray, probabilities: Mapping[str, np.ndarray], shipped: str
) -> list[dict[str, Any]]:
    """For each other network, the images that only it or only `shipped` gets right, and McNemar's test."""
    correct = {name: values.argmax(axis=1) == labels for name, values in probabilities.items()}
    ours = correct.pop(shipped)
    counts = {
        name: (int(np.sum(ours & ~theirs)), int(np.sum(theirs & ~ours))) for name, theirs in correct.items()
    }
    return [
        {"other": name, "won": won, "lost": lost, "p": mcnemar(won, lost)}
        for name, (won, lost) in counts.items()
    ]


def _matrix_classes(names: list[str], confusions: Sequence[tuple[str, str, int]]) -> list[str]:
    """Every class if the matrix can hold them; otherwise those of the most frequent confusions, by pairs."""
    if len(names) <= _WHOLE_MATRIX:
        return names
    involved = dict.fromkeys(name for confusion in confusions for name in confusion[:2])
    return list(involved)[:_PART_MATRIX]


def _percent(share: float | None) -> str:
    if share is None:
        return "–"
    text = f"{share:.1%}"
    return ">99.9%" if text == "100.0%" and share < 1 else text


def _decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _amount(value: float | None, unit: str = "") -> str:
    """Three significant digits and an SI prefix, as in 11.2 M."""
    if not value:
        return "–"
    rounded = float(f"{value:.3g}")
    power = (len(f"{rounded:.0f}") - 1) // 3
    return f"{rounded / 1000**power:g} {('', 'k', 'M', 'G', 'T')[power]}{unit}".strip()


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
