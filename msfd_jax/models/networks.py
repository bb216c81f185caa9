"""The architectures by name, and their starting variables."""

import bisect
import functools
import math
import re
from collections.abc import Callable, Container
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from msfd_jax.errors import InputError
from msfd_jax.models.mobilenet import STAGE_ENDS, MobileNetV2
from msfd_jax.models.resnet import ResNet
from msfd_jax.models.two_stage import PixelCnn, TwoStage

type Variables = dict[str, Any]

type Builder = Callable[..., nn.Module]

RESNETS: dict[str, Builder] = {
    "resnet18": functools.partial(ResNet, depths=(2, 2, 2, 2)),
    "resnet34": functools.partial(ResNet, depths=(3, 4, 6, 3)),
    "resnet50": functools.partial(ResNet, depths=(3, 4, 6, 3), bottleneck=True),
    "tiny": functools.partial(ResNet, depths=(1, 1, 1, 1), width=8),
}
# What `student.name` and `teacher.name` can be.
BACKBONES: dict[str, Builder] = {**RESNETS, "mobilenetv2": MobileNetV2}


def _two_stage(resnet: Builder, classes: int, tuned: bool) -> nn.Module:
    return TwoStage(resnet(classes=0, tuned=tuned, headless=True), classes, tuned)


ARCHITECTURES: dict[str, Builder] = {
    **BACKBONES,
    **{f"two_stage_{name}": functools.partial(_two_stage, resnet) for name, resnet in RESNETS.items()},
    "pixel_cnn": PixelCnn,
}


def build_network(name: str, classes: int, tuned: bool = False) -> nn.Module:
    """`tuned` selects operations that are faster on a CPU: the same variables, and results to rounding."""
    if name not in ARCHITECTURES:
        raise InputError(f"There is no network named {name!r}. Choose from {', '.join(BACKBONES)}.")
    return ARCHITECTURES[name](classes=classes, tuned=tuned)


def stage_of(layer: str) -> int:
    """Where a backbone's layer lies: 0 for the stem, its stage from 1 to 4, or 5 for the classifier."""
    if not (found := re.match(r"(stage|group)(\d)", layer)):
        return {"stem": 0, "top": 4, "head": 5}[layer]
    return int(found[2]) if found[1] == "stage" else 1 + bisect.bisect_left(STAGE_ENDS, int(found[2]))


def select_layers(variables: Variables, layers: Container[str]) -> Variables:
    return {part: {name: x for name, x in tree.items() if name in layers} for part, tree in variables.items()}


def join_layers(variables: Variables, newer: Variables) -> Variables:
    return {part: {**variables.get(part, {}), **tree} for part, tree in newer.items()}


@functools.cache
def trace_shapes(network: nn.Module, image_size: int, bands: int) -> tuple[Any, Variables]:
    """The shapes of a network's outputs for one image, and of its variables. Nothing is computed."""
    image = jax.ShapeDtypeStruct((1, image_size, image_size, bands), np.float32)
    return jax.eval_shape(lambda x: network.clone(tuned=False).init_with_output(jax.random.key(0), x), image)


def random_variables(network: nn.Module, bands: int, seed: int | tuple[int, ...]) -> Variables:
    """He-normal kernels and neutral BatchNorms, drawn in NumPy: compiling `network.init` takes far longer."""
    rng = np.random.default_rng(seed)

    def draw(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        layer, name = path[-2].key, path[-1].key
        if name != "kernel":
            return np.full(leaf.shape, name in ("scale", "variance"), np.float32)
        deviation = 0.01 if layer == "head" else math.sqrt(2 / math.prod(leaf.shape[:-1]))
        return deviation * rng.standard_normal(leaf.shape, np.float32)

    return jax.tree.map_with_path(draw, trace_shapes(network, 32, bands)[1])
