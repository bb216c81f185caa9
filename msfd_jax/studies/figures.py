"""A study's figures."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from msfd_jax.studies.tables import Row

_BLUE = "#1660a8"


def gains(rows: Sequence[Row], baseline: str) -> Figure:
    figure = Figure((7, 1 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="grey", linewidth=1)
    for place, row in enumerate(rows):
        if row["gain_low"] is not None:
            axes.hlines(place, row["gain_low"], row["gain_high"], color="#a9c7e6", linewidth=5)
        axes.plot(row["gain"], place, "o", color=_BLUE)
    labels = [row["row"] + " (one run)" * (row["gain_low"] is None) for row in rows]
    axes.set_yticks(range(len(rows)), labels)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Points of accuracy over {baseline}, with 95% intervals")
    return figure


def sweeps(curves: Mapping[str, Mapping[float, Row]], baseline: Row | None) -> Figure:
    """`curves` gives each setting's rows by its value. `baseline` is drawn as a level line."""
    figure = Figure((3.4 * len(curves), 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (key, rows) in zip(panels, curves.items(), strict=True):
        values = sorted(rows)
        means, spreads = ([rows[x][column] or 0 for x in values] for column in ("accuracy", "deviation"))
        axes.errorbar(values, means, spreads, marker="o", color=_BLUE, capsize=3)
        axes.set(xlabel=key, xticks=values)
        if baseline:
            line = axes.axhline(baseline["accuracy"], color="grey", linestyle="--", linewidth=1)
    if baseline:
        panels[0].legend([line], [baseline["row"]], frameon=False)
    panels[0].set_ylabel("Accuracy, % ± one deviation")
    return figure


def embeddings(points: Mapping[str, np.ndarray], labels: np.ndarray, class_names: Sequence[str]) -> Figure:
    columns = 2 if len(points) == 4 else min(len(points), 3)
    rows = -(-len(points) // columns)
    figure = Figure((3.8 * columns + 2, 3.8 * rows), layout="constrained")
    colours = matplotlib.color_sequences["tab10"]
    for number, (title, places) in enumerate(points.items(), 1):
        x, y = places.T
        axes = figure.add_subplot(rows, columns, number, title=title, xticks=[], yticks=[])
        marks = [
            axes.scatter(
                x[labels == index],
                y[labels == index],
                12,
                color=colours[index % 10],
                marker="o^sxv"[index // 10 % 5],
            )
            for index in range(len(class_names))
        ]
    if len(class_names) <= 50:
        figure.legend(
            marks, class_names, loc="outside right center", frameon=False, fontsize=8, markerscale=1.5,
            ncols=1 + len(class_names) // (25 * rows + 1),
        )  # fmt: skip
    return figure


def confusion(counts: np.ndarray, class_names: Sequence[str]) -> Figure:
    side = min(3 + 0.28 * len(counts), 20)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)
    if len(counts) <= 60:
        axes.set_xticks(range(len(counts)), class_names, rotation=90)
        axes.set_yticks(range(len(counts)), class_names)
        for label, prediction in np.argwhere(counts).tolist():
            colour = "white" if shares[label, prediction] > 0.35 else "black"
            axes.text(
                prediction, label, counts[label, prediction], color=colour, size=8, ha="center", va="center"
            )
    axes.set(xlabel="Prediction", ylabel="Label")
    return figure
