"""The geometry and pixels of the report's figures. The template draws them; the browser sets their text."""

import base64
import dataclasses
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from msfd_jax.analysis.metrics import wilson_interval

if TYPE_CHECKING:
    from msfd_jax.data.preprocessing import Preprocessing

MOST_PICTURES = 18
_PICTURE_SIZE = 256
_STRETCH = 2.5  # Standard deviations from mid-grey to black or white.


@dataclasses.dataclass(frozen=True)
class Axis:
    """Round-numbered ticks, of which the first and last are the axis's ends."""

    ticks: Sequence[float]
    logarithmic: bool = False

    @classmethod
    def around(cls, values: Iterable[float], finest: float = 1e-6) -> "Axis":
        """A linear axis that covers `values` in at most seven steps, none smaller than `finest`."""
        low, high = min(values := list(values)), max(values)
        rough = max((high - low) / 6, high / 1000, finest)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        last = math.ceil(high / step)
        return cls([step * i for i in range(min(math.floor(low / step), last - 1), last + 1)])

    @classmethod
    def powers_around(cls, values: Iterable[float]) -> "Axis":
        """A logarithmic axis that covers positive `values`."""
        exponents = cls.around(map(math.log10, values), finest=1).ticks
        return cls([10**exponent for exponent in exponents], logarithmic=True)

    def place(self, value: float) -> float:
        """How far along the axis `value` lies, in percent."""
        at, low, high = (
            math.log(x) if self.logarithmic else x for x in (value, self.ticks[0], self.ticks[-1])
        )
        return round(100 * (at - low) / (high - low), 2)


@dataclasses.dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[tuple[float, float]]
    colour: int
    dashed: bool = False


@dataclasses.dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    whiskers: Sequence[tuple[float, float, float]] = ()  # (x, lowest y, highest y)


def training_charts(rows: Sequence[Mapping[str, Any]], networks: Sequence[str]) -> list[Chart]:
    """Loss and accuracy by epoch, from one phase's lines of metrics.jsonl. `networks` fixes their colours."""
    curves: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        for key, value in row.items():
            if isinstance(value, int | float) and math.isfinite(value):
                curves.setdefault(key, []).append((row["epoch"], value))
    losses: list[Line] = []
    accuracies: list[Line] = []
    colours = {name: index for index, name in enumerate(["total", *networks])}
    for key, points in curves.items():
        kind, _, name = key.partition("/")
        if kind == "loss" and (
            not name or (points != curves.get("loss") and any(value for _, value in points))
        ):
            name = name or "total"
            losses.append(Line(name.replace("_", " "), points, colours.setdefault(name, len(colours))))
        elif kind in ("train_accuracy", "val_accuracy"):
            training = kind == "train_accuracy"
            label = f"{name}, {'training' if training else 'validation'}"
            percent = [(epoch, 100 * value) for epoch, value in points]
            accuracies.append(Line(label, percent, colours.setdefault(name, len(colours)), dashed=training))

    epochs = Axis.around((row["epoch"] for row in rows), finest=1)
    charts = []
    if values := [value for line in losses for _, value in line.points]:
        if min(values) > 0 and max(values) > 30 * min(values):
            charts.append(Chart("Loss (log scale)", epochs, Axis.powers_around(values), losses))
        else:
            charts.append(Chart("Loss", epochs, Axis.around([0, *values]), losses))
    if values := [value for line in accuracies for _, value in line.points]:
        charts.append(Chart("Accuracy, %", epochs, Axis.around([*values, 100], finest=1), accuracies))
    return charts


def reliability_chart(bins: Sequence[Mapping[str, Any]]) -> Chart:
    """Accuracy against confidence, beside the diagonal on which the two agree."""
    points = [(100 * row["confidence"], 100 * row["accuracy"]) for row in bins]
    lines = [Line("measured", points, 1), Line("perfectly calibrated", [(0, 0), (100, 100)], 0, dashed=True)]
    axis = Axis.around([0, 100])
    whiskers = []
    for row in bins:
        low, high = wilson_interval(round(row["accuracy"] * row["count"]), row["count"])
        whiskers.append((100 * row["confidence"], 100 * low, 100 * high))
    return Chart("Accuracy, %", axis, axis, lines, whiskers)


def picture(pixels: np.ndarray, preprocessing: "Preprocessing") -> str:
    """Prepared raw pixels of any type and band count, as a `data:` address. NaN is black."""
    shown = shown_channels(preprocessing.bands, preprocessing.band_count)
    pixels = pixels[..., shown]
    if preprocessing.dtype != "uint8":
        mean, deviation = np.take(preprocessing.mean, shown), np.take(preprocessing.deviation, shown)
        scores = (pixels - mean) / np.where(deviation > 0, deviation, 1)
        pixels = 255 * np.nan_to_num(0.5 + scores / (2 * _STRETCH)).clip(0, 1)
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8))
    image.thumbnail((_PICTURE_SIZE, _PICTURE_SIZE))
    image.save(stream := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()


def picture_note(preprocessing: "Preprocessing") -> str:
    """Says how `picture` shows these images, unless they are ordinary photographs."""
    bands = tuple(
        preprocessing.bands[i] for i in shown_channels(preprocessing.bands, preprocessing.band_count)
    )
    note = f"Band {bands[0]} is shown in grey"
    if len(bands) == 3:
        note = "Bands {}, {} and {} are shown as red, green and blue".format(*bands)
    if preprocessing.dtype != "uint8":
        return f"{note}, stretched to the training mean ± {_STRETCH} deviations; missing values are black."
    return "" if bands == (1, 2, 3) and preprocessing.band_count == 3 else f"{note}."


def shown_channels(bands: Sequence[int], band_count: int) -> list[int]:
    """Which of the chosen `bands` a picture shows, by place: three for colour, or one for grey."""
    if band_count in (12, 13) and {4, 3, 2} <= set(bands):
        return [bands.index(band) for band in (4, 3, 2)]  # True colour in Sentinel-2's products.
    return [0, 1, 2] if len(bands) >= 3 else [0]
