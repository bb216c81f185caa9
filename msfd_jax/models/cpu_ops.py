"""The operations of `plain_ops`, with the same results to rounding, arranged for speed on a CPU."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from msfd_jax.models import plain_ops
from msfd_jax.models.cpu_convolution import convolve, undo_stride
from msfd_jax.models.cpu_kernels import correlate, materialize, patches, product, rows, shifted_views, total
from msfd_jax.models.plain_ops import EPSILON, Channels, Images, Kernel

__all__ = ["convolve", "convolve_and_normalize", "rectified_pool"]

type Normalized = tuple[Images, Channels, Channels]
type Matrix = Float[Array, "rows columns"]


@jax.custom_vjp
def _normalize(x: Images, scale: Channels, bias: Channels) -> Normalized:
    wide, count = x.astype(jnp.float32), len(rows(x))
    mean = total(wide) / count
    variance = jnp.maximum(total(jnp.square(wide)) / count - jnp.square(mean), 0)
    gain = scale * lax.rsqrt(variance + EPSILON)
    return (x * gain + (bias - mean * gain)).astype(x.dtype), mean, variance


def _normalize_forward(x: Images, scale: Channels, bias: Channels) -> tuple[Normalized, tuple[Array, ...]]:
    y, mean, variance = _normalize(x, scale, bias)
    return (y, mean, variance), (x, mean, lax.rsqrt(variance + EPSILON), scale)


def _normalize_backward(saved: tuple[Array, ...], gradients: Normalized) -> Normalized:
    """BatchNorm's gradient in closed form: two sums, then one pass."""
    (x, mean, inverse, scale), dy = saved, gradients[0]
    count, gain = len(rows(x)), scale * inverse
    dbias = total(dy)
    dscale = (total(dy.astype(jnp.float32) * x) - mean * dbias) * inverse
    slope = gain * inverse * dscale / count
    return (gain * dy - slope * x + (slope * mean - gain * dbias / count)).astype(x.dtype), dscale, dbias


_normalize.defvjp(_normalize_forward, _normalize_backward)


@jax.custom_vjp
def _moments(x: Matrix) -> tuple[Channels, Matrix]:
    """The mean of the rows, and of their outer products."""
    return total(x) / len(x), correlate(x, x) / len(x)


def _moments_backward(x: Matrix, gradients: tuple[Channels, Matrix]) -> tuple[Matrix]:
    first, second = gradients
    return ((product(x, (second + second.T) / len(x)) + first / len(x)).astype(x.dtype),)


_moments.defvjp(lambda x: (_moments(x), x), _moments_backward)


@jax.custom_vjp
def _shift(x: Images, offset: Channels) -> Images:
    return (x + offset).astype(x.dtype)


_shift.defvjp(lambda x, offset: (_shift(x, offset), None), lambda _, dy: (dy, total(dy)))


@functools.partial(jax.jit, static_argnums=2)  # Layers of one shape are then traced and differentiated once.
def convolve_and_normalize(
    x: Images, kernel: Kernel, stride: int, scale: Channels, bias: Channels
) -> Normalized:
    size, _, inputs, outputs = kernel.shape
    if size == 1 and outputs >= 2 * inputs and len(rows(x)) > 8 * inputs * stride**2:
        # A widening 1×1 layer: the statistics of its output follow from those of its narrow input. So its
        # BatchNorm folds into the kernel, and the wide output is neither kept nor read again.
        x, weights = patches(x, 1, stride)[:, :, :, 0], kernel[0, 0]
        first, second = _moments(rows(x))
        mean = first @ weights
        variance = jnp.maximum(((second - jnp.outer(first, first)) @ weights * weights).sum(0), 0)
        gain = scale * lax.rsqrt(variance + EPSILON)
        y = _shift(convolve(x, kernel * gain), bias - mean * gain)
    else:
        y, mean, variance = _normalize(convolve(x, kernel, stride), scale, bias)
    return y, lax.stop_gradient(mean), lax.stop_gradient(variance)


@jax.custom_vjp
def _max_pool(x: Images) -> Images:
    return plain_ops.max_pool(x)


def _pool_forward(x: Images) -> tuple[Images, tuple[Array, Images]]:
    views = materialize(shifted_views(x, 2, -jnp.inf))
    y, winner = functools.reduce(jnp.maximum, views), jnp.int8(8)
    for tap in reversed(range(8)):  # A tie goes to the first tap, as in XLA.
        winner = jnp.where(views[tap] == y, jnp.int8(tap), winner)
    return y, (winner, x[..., :0])


def _pool_backward(saved: tuple[Array, Images], dy: Images) -> tuple[Images]:
    winner, like = saved
    sources = (winner.astype(dy.dtype), dy)
    return (undo_stride(sources, lambda taps, winner, dy: jnp.where(winner == taps, dy, 0), like),)


_max_pool.defvjp(_pool_forward, _pool_backward)


def rectified_pool(x: Images) -> Images:
    """Pooling first leaves a quarter of the values to rectify."""
    return jax.nn.relu(_max_pool(x))
