"""ImageNet weights in timm's and torchvision's layout, from the Hugging Face Hub or a safetensors file."""

import re
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from msfd_jax.errors import InputError
from msfd_jax.models.networks import Variables

# What `weights="imagenet"` stands for.
IMAGENET = {
    "resnet18": "timm/resnet18.tv_in1k",
    "resnet34": "timm/resnet34.a1_in1k",
    "resnet50": "timm/resnet50.tv_in1k",
    "mobilenetv2": "timm/mobilenetv2_100.ra_in1k",
}

_WAY_OUT = "Name their network, or set the weights to imagenet."
_NORM_KEYS = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}


def local_file(name: str) -> Path | None:
    """The file that `name` is, or None if it is a Hub name."""
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.endswith(".safetensors"):
        raise InputError(
            f"The weights {name} do not exist. Give a Hub name, a safetensors file or a run folder."
        )
    return None


def find_weights(name: str) -> Path:
    """The file that `name` stands for, downloaded if it is a Hub name that is not cached yet."""
    if file := local_file(name):
        return file
    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The Hub's client passes on the errors of whichever HTTP library it uses.
        raise InputError(
            f"The weights {name} are not on this disk, and did not download ({type(error).__name__}). "
            "Check the name, set HF_ENDPOINT to a mirror, or give the path of a safetensors file."
        ) from error


def _source_names(layer: str) -> list[tuple[str, str]]:
    """What timm may call one of our layers' convolution and BatchNorm."""
    if layer == "stem":
        return [("conv1", "bn1"), ("conv_stem", "bn1")]
    if layer == "top":
        return [("conv_head", "bn2")]
    family, outer, block, part = re.findall(r"(stage|group)(\d+)_block(\d+)_(\w+)", layer)[0]
    if family == "stage":
        prefix = f"layer{outer}.{int(block) - 1}"
        names = ("downsample.0", "downsample.1") if part == "shortcut" else (part, f"bn{part[-1]}")
    else:
        prefix = f"blocks.{int(outer) - 1}.{int(block) - 1}"
        first = {"depthwise": ("conv_dw", "bn1"), "project": ("conv_pw", "bn2")}
        later = {
            "expand": ("conv_pw", "bn1"),
            "depthwise": ("conv_dw", "bn2"),
            "project": ("conv_pwl", "bn3"),
        }
        names = (first if outer == "1" else later)[part]
    return [(f"{prefix}.{names[0]}", f"{prefix}.{names[1]}")]


def adapt_stem(kernel: np.ndarray, bands: int) -> np.ndarray:
    """Fits a first layer to another band count, keeping its response to an image whose bands are all equal.

    The filters that it has go to the first bands, and their mean to each further band.
    """
    known = kernel.shape[2]
    if bands <= known:
        return kernel[:, :, :bands] + kernel[:, :, bands:].sum(2, keepdims=True) / bands
    further = np.repeat(kernel.mean(2, keepdims=True), bands - known, axis=2)
    return np.concatenate([kernel, further], axis=2) * (known / bands)


def read_pretrained(name: str, like: Variables) -> Variables:
    """The variables of `like`'s layers, but for the head, as the weights `name` hold them."""
    try:
        tensors = safetensors.numpy.load_file(find_weights(name))
    except safetensors.SafetensorError as error:
        raise InputError(f"The weights {name} are not a safetensors file ({error}).") from error
    variables: Variables = {"params": {}, "batch_stats": {}}
    for layer in like["batch_stats"]:
        for conv, norm in _source_names(layer):
            keys = {"kernel": f"{conv}.weight", **{ours: f"{norm}.{key}" for ours, key in _NORM_KEYS.items()}}
            if all(key in tensors for key in keys.values()):
                found = {ours: tensors.pop(key).astype(np.float32) for ours, key in keys.items()}
                found["kernel"] = np.ascontiguousarray(found["kernel"].transpose(2, 3, 1, 0))
                for collection, layers in variables.items():
                    layers[layer] = {key: found[key] for key in like[collection][layer]}
    if unused := [key for key in tensors if key.endswith("running_var")]:
        raise InputError(
            f"The weights {name} belong to another architecture: nothing here matches {unused[0]}. {_WAY_OUT}"
        )
    return variables


def transfer(source: Variables, target: Variables, name: str) -> Variables:
    """`target`, with every layer but the head taken from `source`, which came from the weights `name`."""
    layers = target["batch_stats"].keys()
    params = {layer: dict(source["params"][layer]) for layer in layers & source["batch_stats"].keys()}
    if "stem" in params:
        params["stem"]["kernel"] = adapt_stem(
            params["stem"]["kernel"], target["params"]["stem"]["kernel"].shape[2]
        )
    for layer in sorted(layers | source["batch_stats"].keys()):
        if layer not in params or params[layer]["kernel"].shape != target["params"][layer]["kernel"].shape:
            raise InputError(
                f"The weights {name} belong to another architecture: they differ at {layer}. {_WAY_OUT}"
            )
    return {"params": {**target["params"], **params}, "batch_stats": source["batch_stats"]}
