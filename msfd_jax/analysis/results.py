"""The files that say how good a model is: predictions.csv, report.html and results.json."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from msfd_jax import files
from msfd_jax.analysis import figures
from msfd_jax.analysis.metrics import score
from msfd_jax.analysis.report import compare, render

if TYPE_CHECKING:
    from msfd_jax.data.examples import Examples
    from msfd_jax.data.preprocessing import Preprocessing


def write_results(
    folder: Path,
    *,
    title: str,
    split: str,
    class_names: Sequence[str],
    examples: "Examples",
    preprocessing: "Preprocessing",
    probabilities: Mapping[str, np.ndarray],
    shipped: str,
    networks: Mapping[str, Mapping[str, Any]],
    history: Sequence[Mapping[str, Any]] = (),
    summary: Sequence[tuple[str, str]] = (),
    config: Mapping[str, Any] | None = None,
    extra: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Scores each network on `examples`, writes the three files, and returns what results.json holds.

    results.json comes last, so a folder that has it is complete.

    Args:
        probabilities: for each network, a row per example.
        shipped: the network that predictions.csv and the report's details describe.
        networks: what is known of each one's "architecture", "parameters" and "operations".
        history: the lines of metrics.jsonl.
        summary: what was found in the data, as (heading, text).
        extra: further entries for results.json, such as "seconds" and "devices".
    """
    labels = examples.labels
    scores = {name: score(labels, values, class_names) for name, values in probabilities.items()}
    results = {split: scores, "shipped": shipped, "networks": dict(networks), **(extra or {})}

    predictions, confidence = probabilities[shipped].argmax(axis=1), probabilities[shipped].max(axis=1)
    rows = [
        (path, class_names[label], class_names[prediction], round(sure, 4))
        for path, label, prediction, sure in zip(
            examples.paths, labels, predictions, confidence.tolist(), strict=True
        )
    ]
    wrong = np.flatnonzero(predictions != labels)
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")[: figures.MOST_PICTURES]]
    pictures = (
        [figures.picture(pixels, preprocessing) for pixels in examples.pixels(worst)] if len(worst) else []
    )
    page = render(
        title=title,
        split=split,
        results=results,
        comparisons=compare(labels, probabilities, shipped),
        mistakes=[(picture, *rows[index]) for picture, index in zip(pictures, worst, strict=True)],
        picture_note=figures.picture_note(preprocessing),
        history=history,
        summary=summary,
        config=config or {},
    )

    files.write_csv(folder / "predictions.csv", ("path", "label", "prediction", "confidence"), rows)
    with files.staged(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8")
    files.write_json(folder / "results.json", results)
    return results
