"""A study's results as rows: each network's mean and spread, and its paired gain over the first variant."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.stats

from msfd_jax.analysis.report import duration
from msfd_jax.studies.design import Run, Study

type Results = Mapping[Run, Mapping[str, Any]]
"""The results.json of each finished run."""
type Row = dict[str, Any]

HEADINGS = ("Method", "Runs", "Accuracy, %", "Gain, points (95% interval)", "Paper", "Parameters", "Time")


def scores(results: Mapping[str, Any]) -> Mapping[str, Any]:
    return results.get("test") or results["val"]


def summarise(study: Study, results: Results) -> list[Row]:
    """Accuracies and gains are in points. A run's time includes that of a teacher which it shares."""
    rows = []
    for name in study.sets:
        baseline = _accuracies(results, name, next(iter(study.variants)))
        for variant in study.variants:
            runs = [run for run in results if run[:2] == (name, variant)]
            for network in _networks(results[runs[0]]) if runs else ():
                shipped = network == results[runs[0]]["shipped"]
                label = variant if shipped else f"{variant}: {network}"
                accuracies = _accuracies(results, name, variant, network)
                is_baseline = shipped and variant == next(iter(study.variants))
                paired = [] if is_baseline else sorted(accuracies.keys() & baseline.keys())
                teachers = [results.get(run._replace(variant=study.teacher_of(variant)), {}) for run in runs]
                seconds = [each.get("seconds", 0) for each in (*map(results.__getitem__, runs), *teachers)]
                values, first = list(accuracies.values()), results[runs[0]]
                gains = [accuracies[repeat] - baseline[repeat] for repeat in paired]
                rows.append(
                    {
                        "set": name,
                        "row": label,
                        "repeats": len(runs),
                        "accuracy": float(np.mean(values)),
                        "deviation": float(np.std(values, ddof=1)) if values[1:] else None,
                        **mean_gain(gains, 100 / scores(first)[network]["count"]),
                        "paper": study.paper.get(name, {}).get(label, ""),
                        "parameters": first["networks"].get(network, {}).get("parameters"),
                        "seconds": sum(seconds) / len(runs) if shipped else None,
                        "split": "test" if "test" in first else "val",
                    }
                )
    return rows


def _networks(results: Mapping[str, Any]) -> Iterator[str]:
    """The shipped network, then what it is compared with. Those that only taught it are left out."""
    yield results["shipped"]
    yield from (
        n for n in scores(results) if n != results["shipped"] and not re.match("teacher|generation", n)
    )


def _accuracies(results: Results, name: str, variant: str, network: str = "") -> dict[int, float]:
    return {
        run.repeat: 100 * scores(found)[network or found["shipped"]]["accuracy"]
        for run, found in results.items()
        if run[:2] == (name, variant)
    }


def mean_gain(gains: Sequence[float], one_image: float) -> Row:
    """The mean, with Student's 95% interval if there are two or more.

    Gains move in steps of `one_image`, so a few can agree by chance. Their deviation counts as at least that.
    """
    mean, low, high = float(np.mean(gains)) if gains else None, None, None
    if mean is not None and gains[1:]:
        deviation = max(float(np.std(gains, ddof=1)), one_image)
        reach = float(scipy.stats.t.ppf(0.975, len(gains) - 1) * deviation / np.sqrt(len(gains)))
        low, high = mean - reach, mean + reach
    return {"gain": mean, "gain_low": low, "gain_high": high}


def cells(row: Row) -> list[str]:
    """A row as it is shown, under `HEADINGS`."""

    def shown(key: str, form: str) -> str:
        return "" if row[key] is None else form.format(**row)

    return [
        row["row"],
        str(row["repeats"]),
        shown("accuracy", "{accuracy:.2f}") + shown("deviation", " ± {deviation:.2f}"),
        shown("gain", "{gain:+.2f}") + shown("gain_low", " ({gain_low:+.2f} to {gain_high:+.2f})"),
        row["paper"],
        f"{row['parameters'] / 1e6:.2f} M" if row["parameters"] else "",
        duration(row["seconds"]) if row["seconds"] else "",
    ]


def _lines(name: str, rows: Sequence[Row]) -> list[Sequence[str]]:
    corner = name + ", on validation" * (rows[0]["split"] == "val")
    return [(corner, *HEADINGS[1:]), *map(cells, rows)]


def markdown(name: str, rows: Sequence[Row]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*<>\[\]|$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)

    lines = _lines(name, rows)
    lines.insert(1, ["---"] * len(HEADINGS))
    return "".join(f"| {' | '.join(map(escape, line))} |\n" for line in lines)


def latex(name: str, rows: Sequence[Row]) -> str:
    """For the booktabs package."""
    words = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "±": "textpm"}
    words |= {"<": "textless", ">": "textgreater", "|": "textbar"}
    escapes = str.maketrans({c: f"\\{c}" for c in "&%$#_{}"} | {c: f"\\{w}{{}}" for c, w in words.items()})
    header, *body = (
        " & ".join(cell.translate(escapes) for cell in line) + r" \\" for line in _lines(name, rows)
    )
    start = rf"\begin{{tabular}}{{l{'r' * (len(HEADINGS) - 1)}}}"
    return "\n".join([start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])
