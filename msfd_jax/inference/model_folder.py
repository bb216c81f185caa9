"""The `model/` folder: weights as safetensors and a card as JSON, so that loading it runs no code."""

import contextlib
import dataclasses
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from msfd_jax import files
from msfd_jax.data.preprocessing import Footprint, Preprocessing
from msfd_jax.errors import InputError

FORMAT_VERSION = 1
CARD, WEIGHTS, HASHES = "model.json", "model.safetensors", "training_hashes.txt"


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """All that travels with the weights, in a model folder and in an ONNX file alike."""

    architecture: str
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    footprint: Footprint
    temperature: float = 1.0
    """Divides the logits, which calibrates confidence."""
    colours: tuple[tuple[float, ...], ...] = ()
    """`value_check.sample_colours(dataset.train)`. Without it, only gross shifts in the input are noticed."""

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The shape of one prepared image."""
        return self.preprocessing.image_size, self.preprocessing.image_size, len(self.preprocessing.bands)

    def class_indices(self, names: Iterable[str]) -> np.ndarray:
        """The model's index for each class name, or -1 for one that it does not know."""
        indices = {name: index for index, name in enumerate(self.class_names)}
        return np.array([indices.get(name, -1) for name in names], np.int32)

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], origin: Path) -> "ModelCard":
        check_version(content, origin)
        with refusing_damage(origin):
            card = cls(
                architecture=str(content["architecture"]),
                class_names=tuple(content["class_names"]),
                preprocessing=Preprocessing.from_dict(content["preprocessing"]),
                footprint=Footprint.from_dict(content["footprint"]),
                temperature=float(content["temperature"]),
                colours=tuple(tuple(map(float, colour)) for colour in content["colours"]),
            )
            if not all(isinstance(name, str) for name in card.class_names):
                raise ValueError("a class name is not text")
            if not 0 < card.temperature < math.inf:
                raise ValueError(f"its temperature is {card.temperature}")
            if any(len(colour) != 2 * len(card.preprocessing.bands) for colour in card.colours):
                raise ValueError("its colours do not match its bands")
        return card


@contextlib.contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turns a failure to parse `path` into one line for the user."""
    try:
        yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's and safetensors' errors have no narrower base
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0]
        raise InputError(f"{path} is damaged ({cause}). Copy it again from where it was made.") from error


def check_version(content: Mapping[str, Any], origin: Path) -> None:
    """Refuses what a later release wrote, before any other field is believed."""
    with refusing_damage(origin):
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{origin} has format_version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade msfd-jax."
            )


def is_run(folder: Path) -> bool:
    return (folder / "config.json").is_file() and (folder / "splits.csv").is_file()


def find_model(path: str | Path) -> Path:
    """The model folder that `path` is, or holds."""
    path = Path(path)
    for folder in (path, path / "model"):
        if (folder / CARD).is_file():
            return folder
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder or its model/ folder.")
    if is_run(path):
        raise InputError(f"{path} has no model yet. Repeat its training command to finish the run.")
    raise InputError(f"{path} is not a model: it holds no {CARD}. Give a run folder or its model/ folder.")


def run_config(model: Path) -> dict[str, Any] | None:
    """The config of the run that a model folder lies in, if it lies in one."""
    if not is_run(run := model.resolve().parent):
        return None
    with refusing_damage(file := run / "config.json"):
        check_version(content := files.read_json(file), file)
        return dict(content["config"])


def save_model(
    folder: str | Path, card: ModelCard, variables: Mapping[str, Any], training_hashes: Iterable[str]
) -> None:
    """Writes a whole model folder, or leaves what was there."""
    from flax.traverse_util import flatten_dict  # An ONNX model loads no JAX.

    arrays = {name: np.asarray(leaf, order="C") for name, leaf in flatten_dict(variables, sep="/").items()}
    weights = safetensors.numpy.save(arrays)
    with files.staged(Path(folder)) as draft:
        draft.mkdir()
        (draft / WEIGHTS).write_bytes(weights)
        (draft / HASHES).write_text("".join(f"{h}\n" for h in sorted(set(training_hashes))), encoding="ascii")
        files.write_json(draft / CARD, {**card.to_dict(), "sha256": hashlib.sha256(weights).hexdigest()})


def load_card(path: str | Path) -> tuple[ModelCard, str]:
    """The card of a run or model folder, and the SHA-256 of its weights."""
    with refusing_damage(file := find_model(path) / CARD):
        return ModelCard.from_dict(content := files.read_json(file), file), content["sha256"]


def load_model(path: str | Path) -> tuple[ModelCard, dict[str, Any]]:
    """The card and the variables, as nested dicts of NumPy arrays, of a run or model folder."""
    from flax.traverse_util import unflatten_dict

    card, checksum = load_card(folder := find_model(path))
    with refusing_damage(folder / WEIGHTS):
        weights = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != checksum:
            raise ValueError(f"its checksum is not the one in {CARD}")
        return card, unflatten_dict(dict(sorted(safetensors.numpy.load(weights).items())), sep="/")


def load_training_hashes(path: str | Path) -> frozenset[str]:
    """The `pixel_hash` of every image that the model learned from."""
    file = find_model(path) / HASHES
    with refusing_damage(file):
        return frozenset(file.read_text(encoding="ascii").split())
