"""Scoring a model on labelled images that it did not train on."""

import dataclasses
import logging
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from msfd_jax.analysis.results import write_results
from msfd_jax.data.dataset import load_examples
from msfd_jax.data.examples import Examples
from msfd_jax.data.tables import list_names
from msfd_jax.errors import InputError
from msfd_jax.inference import model_folder
from msfd_jax.inference.classifier import Classifier

log = logging.getLogger(__name__)


def evaluate(
    model: str | os.PathLike[str],
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    splits: str = "",
    split: str | None = None,
) -> dict[str, Any]:
    """Writes results.json, predictions.csv and report.html into `output`, and returns the results.

    `split` keeps one split, of the file `splits` (by default its test split) or else of the source's own.
    """
    began, output = time.perf_counter(), Path(output)
    _check_output(output, [Path(source), Path(splits)])
    classifier = Classifier.load(model)
    card, split = classifier.card, split or ("test" if splits else None)
    found, names = load_examples(str(source), card.preprocessing, splits=splits, split=split)
    examples, left_out, summary = _scorable(classifier, found, names, str(source))

    indices = tqdm(np.arange(len(examples))[:, None], "Scoring", disable=None, leave=False)
    scored = classifier.stream(
        lambda index: examples.pixels(index)[0], indices, lambda warning: summary.append(("Values", warning))
    )
    probabilities = np.stack([row for _, row in scored])

    network = _network_name(Path(model))
    return write_results(
        output,
        title=f"{model} on {source}",
        split=split or "test",
        class_names=card.class_names,
        examples=examples,
        preprocessing=card.preprocessing,
        probabilities={network: probabilities},
        shipped=network,
        networks={network: {"architecture": card.architecture, **classifier.engine.cost()}},
        summary=summary,
        extra={"left_out": left_out, "seconds": round(time.perf_counter() - began, 1)},
    )


def _scorable(
    classifier: Classifier, found: Examples, names: tuple[str, ...], source: str
) -> tuple[Examples, dict[str, int], list[tuple[str, str]]]:
    """The examples to score, under the model's class indices; counts of the others; and that in words."""
    labels = classifier.card.class_indices(names)[found.labels]
    unknown = labels < 0
    trained = classifier.engine.trained_on(found.hashes) & ~unknown
    strangers = list_names(names[label] for label in np.unique(found.labels[unknown]))
    if unknown.all():
        raise InputError(
            f"The model knows no class of {source} ({strangers}). Name them as it does: "
            f"{list_names(classifier.class_names)}."
        )
    if not len(kept := np.flatnonzero(~unknown & ~trained)):
        raise InputError(f"The model trained on every image of its classes in {source}. Give it others.")
    summary = []
    if trained.any():
        advice = (
            "The rest may include its validation images. --splits RUN/splits.csv keeps only its test ones"
        )
        summary.append(
            ("Training images", f"{trained.sum():,} that the model trained on are left out. {advice}")
        )
    if unknown.any():
        summary.append(("Unknown classes", f"{unknown.sum():,} images are left out: {strangers}"))
    present = set(labels[kept].tolist())
    if absent := [name for label, name in enumerate(classifier.class_names) if label not in present]:
        summary.append(("Classes without images", list_names(absent)))
    for heading, text in summary:
        log.warning("%s: %s", heading, text)
    return (
        dataclasses.replace(found, labels=labels).select(kept),
        {"training_images": int(trained.sum()), "unknown_classes": int(unknown.sum())},
        [("Images", f"{len(kept):,} scored, of {len(found):,} in {source}"), *summary],
    )


def _check_output(output: Path, inputs: list[Path]) -> None:
    if output.is_file():
        raise InputError(f"{output} is a file. Give a folder as --output.")
    if model_folder.is_run(output):
        raise InputError(f"{output} is a training run, whose results would be lost. Choose another --output.")
    table = output / "predictions.csv"
    if table.exists() and any(path.exists() and table.samefile(path) for path in inputs):
        raise InputError(f"{table} is an input, and would be overwritten. Choose another --output.")


def _network_name(model: Path) -> str:
    """What the run's own results call this network."""
    if model.is_file():
        return "student"
    folder = model_folder.find_model(model)
    method = (model_folder.run_config(folder) or {}).get("method")
    return "teacher" if "teacher" in (folder.name, method) else "student"
