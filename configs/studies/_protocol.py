"""What the shipped studies share."""

from typing import Any

from msfd_jax.configs._paper import PAPER

from msfd_jax.config import choose_preset, load_config

# At a constant rate, accuracy moves by several points between epochs, which would hide any gain.
CPU = {"data.image_size": 64, "train.epochs": 30, "train.schedule": "cosine"}


def named_sets(*keys: str, preset: str = "") -> dict[str, dict[str, Any]]:
    """SIRI-WHU and UC Merced, each as some of the `data` settings of its config."""
    sets = {name: load_config(name + preset).data for name in ("siri", "ucmerced")}
    return {name: {f"data.{key}": data[key] for key in keys} for name, data in sets.items()}


def protocol(preset: str) -> dict[str, Any]:
    """A study's `base`, `sets` and `repeats`: the paper's, or with `cpu` a version for a few cores."""
    changes = choose_preset(preset, {"cpu": CPU})
    keys = ("source",) if preset else ("source", "ground_size", "image_size")
    return {
        "base": {**PAPER, **changes},
        "sets": named_sets(*keys, preset=":paper"),
        "repeats": 3 if preset else 5,
    }
