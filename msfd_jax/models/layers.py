"""What the networks share: a normalised convolution, and the classifier on top."""

from collections.abc import Sequence
from types import ModuleType

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from msfd_jax.models import cpu_ops, plain_ops
from msfd_jax.models.plain_ops import Images

type Outputs = tuple[Float[Array, "batch classes"], Sequence[Images]]

# Flax's default of 0.99 leaves the statistics stale at the end of a short run.
MOMENTUM = 0.9


def operations(tuned: bool) -> ModuleType:
    return cpu_ops if tuned else plain_ops


class ConvNorm(nn.Module):
    """A convolution and its BatchNorm. Outside training, the BatchNorm is folded into the kernel."""

    features: int
    size: int
    stride: int = 1
    depthwise: bool = False
    tuned: bool = False
    train: bool = False
    frozen: frozenset[str] = frozenset()
    """The names of layers that do not train."""

    @nn.compact
    def __call__(self, x: Images) -> Images:
        ops, channels = operations(self.tuned), (self.features,)
        shape = (self.size, self.size, 1 if self.depthwise else x.shape[3], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        scale = self.param("scale", nn.initializers.ones, channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        variance = self.variable("batch_stats", "variance", jnp.ones, channels)
        if not self.train or self.name in self.frozen:
            gain = scale * lax.rsqrt(variance.value + plain_ops.EPSILON)
            return ops.convolve(x, kernel * gain, self.stride) + (bias - mean.value * gain).astype(x.dtype)
        y, batch_mean, batch_variance = ops.convolve_and_normalize(x, kernel, self.stride, scale, bias)
        mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * batch_mean
        variance.value = MOMENTUM * variance.value + (1 - MOMENTUM) * batch_variance
        return y


def classify(x: Images, classes: int) -> Float[Array, "batch classes"]:
    """Averages over positions, then applies the calling network's dense layer, in float32."""
    return nn.Dense(classes, name="head")(x.astype(jnp.float32).mean((1, 2)))
