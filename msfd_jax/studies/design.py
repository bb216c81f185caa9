"""What a study compares, and the runs that this takes."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from msfd_jax.config import checked, flatten, make_config, run_file
from msfd_jax.errors import InputError
from msfd_jax.training.plan import IMAGES_TAUGHT

type Settings = Mapping[str, Any]


class Run(NamedTuple):
    set: str
    variant: str
    repeat: int

    def folder(self, workdir: Path) -> Path:
        return workdir / self.set / self.variant / f"repeat{self.repeat}"


@dataclasses.dataclass(frozen=True)
class Study:
    """Each variant trains on each set, once for each repeat. docs/studies.md has an example."""

    variants: Mapping[str, Settings]
    """Gains are over the first. `"teacher.weights": "@NAME"` takes the model of an earlier variant."""
    base: Settings = dataclasses.field(default_factory=dict)
    sets: Mapping[str, Settings] = dataclasses.field(default_factory=lambda: {"custom": {}})
    repeats: int = 3
    paper: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)
    """For each set, a published figure to show beside each row."""
    sweeps: Sequence[str] = ()
    """Numeric settings to plot accuracy against."""
    embeddings: Mapping[str, tuple[str, int | None]] = dataclasses.field(default_factory=dict)
    """t-SNE panels by title: a variant and an index into its stages, or None for pixels."""
    confusion: str = ""
    """A variant whose confusion matrix is drawn."""
    longer: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """Variants that train so many times as long as the others, however long that is."""

    def __post_init__(self) -> None:
        for names in (self.variants, self.sets):
            unusable = [name for name in names if not re.fullmatch(r"\w([\w=.+-]*\w)?", name)]
            if unusable or not names or len({name.lower() for name in names}) < len(names):
                raise InputError(
                    f"A study's sets and variants name folders, and these cannot: {unusable or list(names)}. "
                    "Give one or more distinct names, of letters, digits and _=.+-."
                )
        if self.repeats < 1:
            raise InputError(f"A study has {self.repeats} repeats. Give 1 or more.")
        for index, name in enumerate(self.variants):
            if (teacher := self.teacher_of(name)) and teacher not in list(self.variants)[:index]:
                raise InputError(f"{name} takes its teacher from {teacher}, which is not an earlier variant.")
        drawn = {variant for variant, _ in self.embeddings.values()} | {self.confusion} - {""}
        if unknown := drawn - self.variants.keys():
            raise InputError(f"A figure shows {', '.join(sorted(unknown))}, which is not a variant.")
        if unknown := self.longer.keys() - self.variants.keys():
            raise InputError(f"`longer` has {min(unknown)}, which is not a variant.")

    def teacher_of(self, variant: str) -> str:
        weights = str(flatten(self.variants[variant]).get("teacher.weights", ""))
        return weights[1:] if weights.startswith("@") else ""

    def runs(self, sets: Sequence[str] = (), variants: Sequence[str] = ()) -> Iterator[Run]:
        """A whole repeat at a time, so that comparisons come early. A variant brings its teacher."""
        for kind, chosen, known in (("set", sets, self.sets), ("variant", variants, self.variants)):
            if unknown := set(chosen) - known.keys():
                raise InputError(f"This study has no {kind} {min(unknown)}. It has {', '.join(known)}.")
        needed = set(variants or self.variants)
        for name in reversed(list(self.variants)):
            needed |= {self.teacher_of(name)} if name in needed else set()
        for repeat in range(self.repeats):
            for name in dict.fromkeys(sets or self.sets):
                yield from (Run(name, variant, repeat) for variant in self.variants if variant in needed)

    def config(self, run: Run, workdir: Path, overrides: Settings) -> ConfigDict:
        """A repeat moves the seeds of training and of the split, alike for all variants."""
        config = make_config(self.base, self.sets[run.set], overrides, self.variants[run.variant])
        # Left to themselves, these two would differ between variants that are meant to be compared.
        config.method = "msfd" if config.method == "auto" else config.method
        if config.method != "two_stage":
            config.train.images = config.train.images or IMAGES_TAUGHT
        config.train["epochs" if config.train.epochs else "images"] *= self.longer.get(run.variant, 1)
        config.seed += run.repeat
        config.data.split_seed += run.repeat
        if teacher := self.teacher_of(run.variant):
            config.teacher.weights = str(run._replace(variant=teacher).folder(workdir))
        return checked(config)


def load_study(name: str) -> Study:
    """Reads a study's file, or a shipped study by name; `NAME:PRESET` picks a preset."""
    if not isinstance(study := run_file(name, "studies"), Study):
        raise InputError(f"{name} gives a {type(study).__name__}, and msfd study takes a msfd_jax.Study.")
    return study
