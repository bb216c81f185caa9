"""Every setting, its default and its allowed values; and reading config files and overrides."""

import ast
import difflib
import importlib.resources
import inspect
import math
import re
import runpy
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from msfd_jax.errors import InputError


class Setting(NamedTuple):
    default: Any
    allowed: str = ""
    check: Callable[[Any], bool] = lambda _: True


def _choice(*options: str) -> Setting:
    return Setting(options[0], f"one of {', '.join(options)}", options.__contains__)


def _at_least(default: float, least: float) -> Setting:
    return Setting(default, f"{least} or more", lambda value: least <= value < math.inf)


def _positive(default: float) -> Setting:
    return Setting(default, "above 0", lambda value: 0 < value < math.inf)


def _share(default: float) -> Setting:
    return Setting(default, "at least 0 and below 1", lambda value: 0 <= value < 1)


def _chance(default: float) -> Setting:
    return Setting(default, "from 0 to 1", lambda value: 0 <= value <= 1)


def _seed() -> Setting:
    return Setting(0, "from 0 to 2147483647", lambda value: 0 <= value < 2**31)


def _are_bands(bands: tuple[Any, ...]) -> bool:
    return all(type(band) is int and band >= 1 for band in bands) and len(set(bands)) == len(bands)


def _is_range(sizes: tuple[Any, ...]) -> bool:
    return [type(size) for size in sizes] == [int, int] and 16 <= sizes[0] <= sizes[1] <= 1024


def _are_pairs(pairs: tuple[Any, ...]) -> bool:
    stages = range(1, 5)
    return all(pair in [(student, teacher) for student in stages for teacher in stages] for pair in pairs)


# docs/configuration.md says what each one means.
SETTINGS = {
    "seed": _seed(),
    "method": _choice("auto", "msfd", "student", "teacher", "hinton", "born_again", "two_stage"),
    "data.source": Setting("", "your images: a folder of class folders, a zip, a CSV or tfds:NAME", bool),
    "data.splits": Setting(""),
    "data.split_seed": _seed(),
    "data.train_share": Setting(0.8, "between 0 and 1", lambda value: 0 < value < 1),
    "data.validation": _share(0.125),
    "data.labeled_share": Setting(1.0, "above 0, and at most 1", lambda value: 0 < value <= 1),
    "data.unlabeled": Setting(""),
    "data.image_size": Setting(0, "0, or from 16 to 1024", lambda value: value == 0 or 16 <= value <= 1024),
    "data.size_range": Setting((128, 224), "two rising sizes from 16 to 1024, such as 64,160", _is_range),
    "data.bands": Setting((), "distinct band numbers from 1, such as 4,3,2", _are_bands),
    "data.ground_size": _at_least(0.0, 0),
    "data.scaling": _choice("standard", "unit"),
    "eval.split": _choice("test", "val"),
    "eval.each_epoch": Setting(True),
    "student.name": Setting("resnet18"),
    "student.weights": Setting("imagenet"),
    "teacher.name": Setting("resnet50"),
    "teacher.weights": Setting("imagenet"),
    "augment.turns": Setting(True),
    "augment.shift": _share(0.125),
    "augment.zoom": _share(0.2),
    "augment.rotate": _chance(0.5),
    "augment.light": _share(0.15),
    "augment.cutmix": _chance(0.5),
    "loss.alpha": _at_least(1.0, 0),
    "loss.beta": _at_least(1.0, 0),
    "loss.gamma": _at_least(1.0, 0),
    "loss.temperature": _positive(2.0),
    "loss.pairs": Setting(
        ((1, 1), (2, 2)), "(student, teacher) stages from 1 to 4, such as (1,1),(2,2)", _are_pairs
    ),
    "loss.teacher_gradient": Setting(False),
    "loss.label_smoothing": _share(0.1),
    "loss.function": Setting("", "a function, set in a config file", lambda f: f == "" or callable(f)),
    "two_stage.views": Setting(8, "from 1 to 8", lambda value: 1 <= value <= 8),
    "two_stage.learning_rate": _positive(0.01),
    "train.epochs": _at_least(0, 0),
    "train.images": _at_least(0, 0),
    "train.batch_size": _at_least(32, 2),
    "train.learning_rate": _positive(4e-4),
    "train.head_factor": _positive(5.0),
    "train.frozen_stages": Setting(1, "from 0 to 4", lambda value: 0 <= value <= 4),
    "train.schedule": _choice("cosine", "constant"),
    "train.weight_decay": _at_least(0.05, 0),
    "train.precision": _choice("auto", "float32", "bfloat16"),
}
# Changing any of these asks for a teacher.
_DISTILLING = {"data.unlabeled", "data.labeled_share"} | {
    key for key in SETTINGS if key.startswith(("teacher.", "loss.")) and key != "loss.label_smoothing"
}

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", tuple: "a list"}


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _plain(value: Any) -> Any:
    """Lists as tuples, and NumPy's values as Python's."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _convert(key: str, given: Any) -> Any:
    """`given`, which may be a flag's text, in the type of the setting `key`."""
    if key not in SETTINGS:
        close = difflib.get_close_matches(key, SETTINGS, 1, 0)[0]
        raise InputError(f"There is no setting {key}. The closest is {close}.")
    kind, value = type(SETTINGS[key].default), given
    if key == "loss.function" and callable(given):
        return given
    if kind is str and isinstance(given, Path):
        value = str(given)
    elif kind is not str and isinstance(given, str):
        try:
            value = (
                () if kind is tuple and not given.strip() else ast.literal_eval(given.strip().capitalize())
            )
        except (ValueError, SyntaxError):
            value = None
    value = _plain(value)
    if type(value) is int and kind is not int:
        value = {float: float(value), tuple: (value,)}.get(kind, value)
    if type(value) is not kind:
        raise InputError(f"{key} is {given!r}, and must be {_KINDS[kind]}.")
    return (value,) if key == "loss.pairs" and value and type(value[0]) is int else value


def make_config(*changes: Mapping[str, Any]) -> ConfigDict:
    """The defaults, with each of `changes` applied in turn. Their keys may be dotted or nested."""
    flat = {key: setting.default for key, setting in SETTINGS.items()}
    for change in changes:
        flat |= {key: _convert(key, value) for key, value in flatten(change).items()}
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return ConfigDict(nested, type_safe=False).lock()  # `checked` holds the values to their types.


def checked(config: ConfigDict) -> ConfigDict:
    """A complete copy of `config` with its method chosen, or an error that names an impossible value."""
    config = make_config(config.to_dict())
    flat = flatten(config.to_dict())
    for key, value in flat.items():
        if not SETTINGS[key].check(value):
            raise InputError(f"{key} is {value!r}, and must be {SETTINGS[key].allowed}.")
    if config.method == "auto":
        distilling = any(flat[key] != SETTINGS[key].default for key in _DISTILLING)
        config.method = "msfd" if distilling else "student"
    return config


def split_name(name: str, shelf: str = "") -> tuple[Path, str]:
    """The file and the preset that a name such as `siri:paper` or `configs/siri.py` stands for.

    Shipped files are looked for in the folder `shelf` of the configs.
    """
    stem, preset = re.findall(r"^(.*?)(?::(\w+))?$", name, re.DOTALL)[0]
    folder = Path(str(importlib.resources.files("msfd_jax.configs")), shelf)
    shipped = {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}
    if stem in shipped:
        return shipped[stem], preset
    if not stem.endswith(".py") or not Path(stem).is_file():
        raise InputError(f"There is no config {stem}. Give a .py file, or one of {', '.join(shipped)}.")
    return Path(stem), preset


def default_workdir(name: str, shelf: str = "") -> Path:
    path, preset = split_name(name, shelf)
    return Path(shelf or "runs", f"{path.stem}_{preset}" if preset else path.stem)


def choose_preset(preset: str, presets: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Any]:
    if preset and preset not in presets:
        raise InputError(f"This config has no preset {preset!r}. It has: {', '.join(presets) or 'none'}.")
    return presets.get(preset, {})


def with_preset(base: Mapping[str, Any], preset: str, **presets: Mapping[str, Any]) -> ConfigDict:
    """For config files: the defaults, then `base`, then the chosen one of `presets`, if any."""
    return make_config(base, choose_preset(preset, presets))


def run_file(name: str, shelf: str = "") -> Any:
    """What the function `get_config` of a config file returns."""
    path, preset = split_name(name, shelf)
    try:
        if (get_config := runpy.run_path(str(path)).get("get_config")) is None:
            raise InputError(f"{path} has no function get_config.")
        if preset and not inspect.signature(get_config).parameters:
            choose_preset(preset, {})
        return get_config(preset) if preset else get_config()
    except InputError:
        raise
    except Exception as error:  # The user's own code, which can fail in any way.
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {' '.join(str(error).split())}") from error


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Reads a config file, or a shipped config by name; `NAME:PRESET` picks a preset."""
    if not isinstance(config := run_file(name), ConfigDict):
        raise InputError(f"{name} gives a {type(config).__name__}, and training takes a ConfigDict.")
    return make_config(config.to_dict(), overrides or {})
