"""A network's size and work."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from msfd_jax.models.networks import Variables, trace_shapes


def cpu_batch_size(pixels: int) -> int:
    """How many images of so many `pixels` a CPU should classify at once.

    Every call folds and transforms all the weights, and Winograd's convolution needs enough tiles in the last
    stage. More images than this gain little, and take memory.
    """
    return min(max(16 * 200**2 // pixels, 1), 128)


def count_parameters(variables: Variables) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def count_operations(network: nn.Module, image_size: int, bands: int) -> int:
    """Multiply-adds of the convolutions and the dense layer, for one image."""
    counts = []

    def count(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result = call(*args, **kwargs)
        if context.method_name == "__call__" and context.module.has_variable("params", "kernel"):
            counts.append(math.prod(result.shape[:-1]) * context.module.get_variable("params", "kernel").size)
        return result

    image = jax.ShapeDtypeStruct((1, image_size, image_size, bands), np.float32)
    variables = trace_shapes(network, 32, bands)[1]
    with nn.intercept_methods(count):
        jax.eval_shape(network.clone(tuned=False).apply, variables, image)
    return sum(counts)
