"""The weights that a network starts from."""

import hashlib
import zlib
from pathlib import Path

import flax.linen as nn
import numpy as np
from ml_collections import ConfigDict

from msfd_jax.data.dataset import Dataset
from msfd_jax.errors import InputError
from msfd_jax.inference import model_folder
from msfd_jax.models import pretrained
from msfd_jax.models.networks import Variables, build_network, random_variables, stage_of
from msfd_jax.models.two_stage import TwoStage


def _backbone(choice: ConfigDict) -> str:
    return choice.name.removeprefix("two_stage_")


def stored_model(choice: ConfigDict) -> Path | None:
    """The model folder that `choice.weights` names. Of a run's two, the one of that architecture."""
    if choice.weights in ("", "imagenet") or not (folder := Path(choice.weights).expanduser()).is_dir():
        return None
    model, teacher = model_folder.find_model(folder), folder / "teacher"
    for candidate in (model, teacher) if teacher.is_dir() else (model,):
        if (found := model_folder.load_card(candidate)[0].architecture) == _backbone(choice):
            return candidate
    raise InputError(f"{folder} holds a {found}, and the config names {_backbone(choice)}. Make them match.")


def check_weights(choice: ConfigDict) -> None:
    """Refuses what can be seen to be wrong without a download."""
    if choice.weights == "imagenet":
        if _backbone(choice) not in pretrained.IMAGENET:
            raise InputError(
                f"{_backbone(choice)} has no ImageNet weights. Leave its weights empty, for random ones."
            )
    elif choice.weights and not stored_model(choice):
        pretrained.local_file(choice.weights)


def weights_digest(choice: ConfigDict) -> str | None:
    """The SHA-256 of weights that `choice` gives by their path, which identifies them wherever they move."""
    if folder := stored_model(choice):
        return model_folder.load_card(folder)[1]
    if not (path := Path(choice.weights).expanduser()).is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def knows_classes(choice: ConfigDict, dataset: Dataset) -> bool:
    """Whether `choice` is a stored model of this set's classes, taking this set's input."""
    if not (folder := stored_model(choice)):
        return False
    card, ours = model_folder.load_card(folder)[0], dataset.preprocessing
    theirs = card.preprocessing
    return (
        card.class_names == dataset.class_names
        and (theirs.image_size, theirs.bands, theirs.dtype) == (ours.image_size, ours.bands, ours.dtype)
        # Another split of the same set moves the scaling a little; another sensor, a lot.
        and np.allclose(np.subtract(theirs.offset, ours.offset) / ours.divisor, 0, atol=0.1)
        and np.allclose(theirs.divisor, ours.divisor, rtol=0.1)
    )


def inherited_hashes(choice: ConfigDict, dataset: Dataset) -> frozenset[str]:
    """The images that a stored model has learned from, none of which may be scored by this run."""
    hashes = model_folder.load_training_hashes(folder) if (folder := stored_model(choice)) else frozenset()
    for split, examples in (("test", dataset.test), ("validation", dataset.val)):
        if seen := len(hashes.intersection(examples.hashes)):
            raise InputError(
                f"{choice.weights} trained on {seen} of this run's {split} images, which would "
                "inflate its score. Give that run's splits.csv as data.splits, or use other weights."
            )
    return hashes


def starting_variables(
    name: str, network: nn.Module, choice: ConfigDict, dataset: Dataset, seed: int
) -> Variables:
    """The same seed and name give the same random weights under every method."""
    variables = random_variables(network, len(dataset.preprocessing.bands), (seed, zlib.crc32(name.encode())))
    if isinstance(network, TwoStage):
        plain = ConfigDict({"name": _backbone(choice), "weights": choice.weights})
        backbone = starting_variables(name, build_network(plain.name, network.classes), plain, dataset, seed)
        del backbone["params"]["head"]
        return {part: {**variables[part], "backbone": backbone[part]} for part in variables}
    if folder := stored_model(choice):
        stored = model_folder.load_model(folder)[1]
        if knows_classes(choice, dataset):
            return stored
        return pretrained.transfer(stored, variables, choice.weights)
    source = pretrained.IMAGENET[choice.name] if choice.weights == "imagenet" else choice.weights
    if not source:
        return variables
    return pretrained.transfer(pretrained.read_pretrained(source, variables), variables, source)


def frozen_layers(config: ConfigDict, choice: ConfigDict, variables: Variables) -> frozenset[str]:
    """The layers that keep their starting weights. None do, unless those suit the input as it is."""
    layers, last = variables["params"], config.train.frozen_stages
    if not (last and choice.weights and "stem" in layers and layers["stem"]["kernel"].shape[2] == 3):
        return frozenset()
    stored = stored_model(choice)
    adapted = stored and len(model_folder.load_card(stored)[0].preprocessing.bands) != 3
    if adapted or config.data.scaling != "standard":
        return frozenset()
    return frozenset(layer for layer in layers if stage_of(layer) <= last)
