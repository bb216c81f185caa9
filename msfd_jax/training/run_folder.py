"""The run folder: claiming it, refusing another run's, and its logs."""

import contextlib
import importlib.metadata
import json
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from msfd_jax import files
from msfd_jax.config import SETTINGS, flatten, make_config
from msfd_jax.data.dataset import Dataset
from msfd_jax.errors import InputError
from msfd_jax.inference.model_folder import FORMAT_VERSION, check_version, refusing_damage
from msfd_jax.training import plan, starting_point, user_loss
from msfd_jax.training.methods import build_method

_LIBRARIES = ("msfd-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_OUTPUTS = (
    "splits.csv",
    "metrics.jsonl",
    "checkpoints",
    "model",
    "teacher",
    "predictions.csv",
    "report.html",
    "results.json",
)
# Files may move: the data's fingerprint says whether they are the same.
_LOCATIONS = ("data.source", "data.splits", "data.unlabeled")


@contextlib.contextmanager
def locked(workdir: Path) -> Iterator[None]:
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another run is using {workdir}. Wait for it, or choose another --workdir."
        ) from None
    with lock:
        yield


def as_json(config: ConfigDict) -> dict[str, Any]:
    """The settings, with a user's loss function as its name and a digest of its code."""
    settings = config.to_dict()
    settings["loss"]["function"] = config.loss.function and user_loss.identify(config.loss.function)
    return settings


def _weights_digests(config: ConfigDict) -> dict[str, str]:
    used = [role for role in ("student", "teacher") if role in build_method(config).networks]
    digests = {f"{role}.weights": starting_point.weights_digest(config[role]) for role in used}
    return {key: digest for key, digest in digests.items() if digest}


def check_config(workdir: Path, config: ConfigDict, dataset: Dataset | None = None) -> str | None:
    """Refuses a folder that holds other work. Returns the fingerprint of its data, if it has trained."""
    if not (file := workdir / "config.json").exists():
        if taken := [name for name in _OUTPUTS if (workdir / name).exists()]:
            raise InputError(
                f"{workdir} is not a run folder, but already holds {taken[0]}. Choose another --workdir."
            )
        return None
    with refusing_damage(file):
        if "fingerprint" not in (stored := files.read_json(file)) and "format_version" not in stored:
            raise InputError(
                f"{workdir} is not a run folder, but already holds config.json. Choose another --workdir."
            )
        check_version(stored, file)
        if unknown := flatten(stored["config"]).keys() - SETTINGS.keys():
            raise InputError(
                f"{file} has the setting {min(unknown)}, which this release lacks. Upgrade msfd-jax."
            )
        # A setting that is newer than the run takes its default.
        old = flatten(make_config(stored["config"]).to_dict())
        fingerprint, digests = stored["fingerprint"], dict(stored["weights"])
        epochs = stored["resolved"]["train.epochs"]
    if not any(any(workdir.glob(pattern)) for pattern in ("checkpoints/*/*", "model", "results.json")):
        return None  # It failed before there was anything to lose.
    new = flatten(as_json(config))
    if new["train.epochs"] == epochs:
        old["train.epochs"] = epochs
    # A ground size that is left to the data may be the one that the run was given.
    if not new["data.ground_size"] and (
        not dataset or dataset.footprint.ground_size == old["data.ground_size"]
    ):
        old["data.ground_size"] = new["data.ground_size"]
    for key, digest in _weights_digests(config).items():
        if digest == digests.get(key):
            old[key] = new[key]
        elif old[key] == new[key]:
            old[key] = f"other weights at {old[key]}"
    changed = [key for key in new if key not in _LOCATIONS and old[key] != new[key]]
    if changes := [f"{key} was {old[key]!r} and is {new[key]!r}" for key in changed]:
        # No flag brings back a function, or weights that were overwritten.
        restorable = not any(key == "loss.function" or key in digests for key in changed)
        way_out = _way_out({key: old[key] for key in changed}) if restorable else "Choose another --workdir."
        raise InputError(f"{workdir} holds a run with another config: {'; '.join(changes)}. {way_out}")
    return fingerprint


def _way_out(settings: Mapping[str, Any]) -> str:
    """The flags matter after an upgrade, when the same command may stand for other settings."""
    flags = shlex.join(f"--config.{key}={value}" for key, value in settings.items())
    return f"Choose another --workdir or, to continue it, add {flags}"


def check_data(workdir: Path, config: ConfigDict, dataset: Dataset) -> None:
    """`check_config`, and the same for the data and for the epochs that they decide."""
    epochs = plan.settled(config, dataset).train.epochs
    if (fingerprint := check_config(workdir, config, dataset)) is None:
        return
    if fingerprint != dataset.fingerprint:
        raise InputError(
            f"{workdir} holds a run on other images, labels or splits. Choose another --workdir."
        )
    begun = files.read_json(workdir / "config.json")["resolved"]["train.epochs"]
    if begun != epochs and not (workdir / "results.json").exists():
        raise InputError(
            f"{workdir} holds a run of {begun} epochs, and this release would choose {epochs}. "
            + _way_out({"train.epochs": begun})
        )


def describe(workdir: Path, config: ConfigDict, settled: ConfigDict, dataset: Dataset) -> None:
    """Records the run's inputs, with their present locations, and clears what a killed writer left."""
    for leftover in workdir.glob(".partial-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    settings = as_json(config)
    for key in ("source", "splits", "unlabeled"):
        if (location := settings["data"][key]) and Path(location).expanduser().exists():
            settings["data"][key] = str(Path(location).expanduser().resolve())
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    content = {
        "format_version": FORMAT_VERSION,
        "config": settings,
        "resolved": {
            "data.image_size": dataset.preprocessing.image_size,
            "train.epochs": settled.train.epochs,
            "train.precision": settled.train.precision,
        },
        "versions": versions,
        "fingerprint": dataset.fingerprint,
        "weights": _weights_digests(config),
    }
    if (workdir / "results.json").exists():  # What it was trained with stays on record.
        content = files.read_json(workdir / "config.json") | {"config": settings}
    files.write_json(workdir / "config.json", content)
    if Path(settings["data"]["splits"]) != (workdir / "splits.csv").resolve():
        files.write_csv(workdir / "splits.csv", ("path", "split"), dataset.assignments)


def write_history(workdir: Path, history: Sequence[Mapping[str, Any]]) -> None:
    """Writes metrics.jsonl and the TensorBoard events anew, so that resuming doubles no line."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with files.staged(workdir / "metrics.jsonl") as draft:
        draft.write_text("".join(json.dumps(row) + "\n" for row in history))
    with files.staged(workdir / "events.out.tfevents.0") as draft, draft.open("wb") as file:
        for row in history:
            numbers = {name: value for name, value in row.items() if isinstance(value, float)}
            values = [{"tag": f"{row['phase']}/{name}", "simple_value": x} for name, x in numbers.items()]
            event = Event(wall_time=row["seconds"], step=row["step"], summary={"value": values})
            RecordWriter(file).write(event.SerializeToString())
