"""The networks' operations as XLA spells them: for accelerators, export and forward-mode differentiation."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

type Images = Float[Array, "batch height width channels"]
type Kernel = Float[Array, "size size inputs outputs"]
type Channels = Float[Array, " channels"]

EPSILON = 1e-5


def convolve(x: Images, kernel: Kernel, stride: int = 1) -> Images:
    """Pads by half the kernel, as PyTorch's models do. A kernel with one input channel may be depthwise."""
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        (stride, stride),
        [(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[3] // kernel.shape[2],
    )


def max_pool(x: Images) -> Images:
    """The largest of each 3×3 window, at stride 2."""
    return lax.reduce_window(
        x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
    )


def rectified_pool(x: Images) -> Images:
    return max_pool(jax.nn.relu(x))


def convolve_and_normalize(
    x: Images, kernel: Kernel, stride: int, scale: Channels, bias: Channels
) -> tuple[Images, Channels, Channels]:
    """A convolution and a BatchNorm in training. Also returns the batch's mean and variance, as constants."""
    y = convolve(x, kernel, stride).astype(jnp.float32)
    mean = y.mean((0, 1, 2))
    variance = jnp.maximum(jnp.square(y).mean((0, 1, 2)) - jnp.square(mean), 0)
    y = (y - mean) * (scale * lax.rsqrt(variance + EPSILON)) + bias
    return y.astype(x.dtype), lax.stop_gradient(mean), lax.stop_gradient(variance)
