"""Convolution on a CPU. XLA's gradients cost up to 20 times its forward pass; these are matrix products."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from msfd_jax.models import cpu_winograd, plain_ops
from msfd_jax.models.cpu_kernels import (
    correlate,
    materialize,
    patches,
    product,
    rows,
    shifted_views,
    take,
    total,
)
from msfd_jax.models.plain_ops import Images, Kernel


def undo_stride(sources: tuple[Images, ...], share: Callable[..., Array], like: Images) -> Images:
    """Sends what each 3×3 window at stride 2 holds in `sources` back to the positions of `like` under it.

    A position lies under at most four windows. `share(taps, *values)` says what one of them gives to it,
    from the tap (0 to 8, or 9 for none) that covers it and that window's values.
    """
    count, height, width, channels = sources[0].shape
    row, column = np.ogrid[:height, :width]
    # An even position is under its own window's middle; an odd one, under its end and the next one's start.
    offsets = np.array([[1, 2], [9, 0]])
    whole = jnp.zeros((), sources[0].dtype)
    for i, j in np.ndindex(2, 2):
        values = materialize([take(x, row + i, column + j) for x in sources]) if i or j else sources
        taps = np.minimum(3 * offsets[i].reshape(2, 1, 1, 1) + offsets[j].reshape(2, 1), 9)
        whole += share(taps, *(x[:, :, None, :, None] for x in values))
    return materialize(whole.reshape(count, 2 * height, 2 * width, channels))[
        :, : like.shape[1], : like.shape[2]
    ]


def _turn(kernel: Kernel) -> Kernel:
    return kernel[::-1, ::-1]


def _dense(x: Images, kernel: Kernel, stride: int) -> Images:
    size = len(kernel)
    if cpu_winograd.pays(x, kernel, stride, 128):
        return cpu_winograd.convolve(x, kernel)
    if 1 < size < min(x.shape[1:3]) and x.dtype == jnp.float32:  # On smaller maps it is far slower.
        return plain_ops.convolve(x, kernel, stride)
    windows = patches(x, size, stride)
    runs = kernel.reshape(size, -1, kernel.shape[3])
    runs = jnp.pad(runs, ((0, 0), (0, windows.shape[4] - runs.shape[1]), (0, 0)))
    y = product(windows.reshape(-1, size * windows.shape[4]), rows(runs))
    return y.reshape(*windows.shape[:3], -1).astype(x.dtype)


def _dense_gradients(x: Images, kernel: Kernel, stride: int, dy: Images) -> tuple[Images, Kernel]:
    size, _, inputs, outputs = kernel.shape
    if cpu_winograd.pays(x, kernel, stride, 64):
        return cpu_winograd.gradients(x, kernel, dy)
    if stride == 1 and outputs % 8 == 0:
        # The patches of dy serve both gradients.
        windows = patches(dy, size, 1).reshape(-1, size * size * outputs)
        dx = product(windows, rows(_turn(kernel).swapaxes(2, 3))).reshape(x.shape)
        dkernel = correlate(rows(x), windows).reshape(inputs, size, size, outputs)
        return dx, _turn(dkernel.transpose(1, 2, 0, 3))
    windows = patches(x, size, stride)
    dkernel = correlate(windows.reshape(-1, size * windows.shape[4]), rows(dy))
    dkernel = dkernel.reshape(size, -1, outputs)[:, : size * inputs].reshape(kernel.shape)
    if (size, stride) != (3, 2):  # A stem, where nothing reads dx.
        return jax.vjp(lambda x: plain_ops.convolve(x, kernel, stride), x)[1](dy)[0], dkernel
    # Each window's gradient, with its nine taps side by side; a position adds up the one to four over it.
    by_tap = product(rows(dy), rows(kernel).T).reshape(*dy.shape[:2], -1, inputs)
    row, column = np.ogrid[: x.shape[1], : x.shape[2]]

    def covers(position: np.ndarray) -> list[tuple[np.ndarray, np.ndarray | int]]:
        return [(position // 2, 1 + position % 2), (np.where(position % 2, position // 2 + 1, -1), 0)]

    shares = [take(by_tap, r, 9 * c + 3 * i + j) for r, i in covers(row) for c, j in covers(column)]
    return functools.reduce(jnp.add, shares), dkernel


def _depthwise(x: Images, kernel: Kernel, stride: int) -> Images:
    taps = zip(shifted_views(x, stride), rows(kernel), strict=True)
    return functools.reduce(jnp.add, [view * weight for view, weight in taps]).astype(x.dtype)


def _depthwise_gradients(x: Images, kernel: Kernel, stride: int, dy: Images) -> tuple[Images, Kernel]:
    dkernel = jnp.stack([total(view.astype(jnp.float32) * dy) for view in shifted_views(x, stride)])
    if stride == 1:
        return _depthwise(dy, _turn(kernel), 1), dkernel.reshape(kernel.shape)
    weights = jnp.pad(rows(kernel), ((0, 1), (0, 0)))
    dx = undo_stride((dy,), lambda taps, dy: materialize(weights[taps[..., 0]]) * dy, x)
    return dx, dkernel.reshape(kernel.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: Images, kernel: Kernel, stride: int) -> Images:
    return (_dense if kernel.shape[2] == x.shape[3] else _depthwise)(x, kernel, stride)


def _backward(stride: int, saved: tuple[Images, Kernel], dy: Images) -> tuple[Images, Kernel]:
    x, kernel = saved
    dx, dkernel = (_dense_gradients if kernel.shape[2] == x.shape[3] else _depthwise_gradients)(
        x, kernel, stride, dy
    )
    return dx.astype(x.dtype), dkernel


_convolve.defvjp(lambda x, kernel, stride: (_convolve(x, kernel, stride), (x, kernel)), _backward)


def convolve(x: Images, kernel: Kernel, stride: int = 1) -> Images:
    """`plain_ops.convolve`, for dense kernels and 3×3 depthwise ones, at stride 1 or 2."""
    if len(kernel) == 1:
        x, stride = patches(x, 1, stride)[:, :, :, 0], 1
    return _convolve(x, kernel, stride)
