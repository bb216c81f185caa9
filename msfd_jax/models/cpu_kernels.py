"""The few things that XLA does at full speed on a CPU: row-major products, and gathers of whole rows.

Its padding, concatenation and transposed products are several times slower, and so is any gather or
transposition that it fuses with the arithmetic before it. Hence the barriers and the fixed layouts.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float, Shaped

from msfd_jax.models.plain_ops import Images

materialize = lax.optimization_barrier


def rows(x: Shaped[Array, "... columns"]) -> Shaped[Array, "rows columns"]:
    return x.reshape(-1, x.shape[-1])


def total(x: Float[Array, "... channels"]) -> Float[Array, " channels"]:
    return rows(x).sum(0, dtype=jnp.float32)


def product(a: Float[Array, "*batch m k"], b: Float[Array, "*batch k n"]) -> Float[Array, "*batch m n"]:
    """`a @ b`, multiplied in `a`'s type and summed in float32."""

    def row_major(x: Array) -> Array:
        return with_layout_constraint(x, Layout(tuple(range(x.ndim))))

    return row_major(
        jnp.matmul(row_major(a), row_major(b.astype(a.dtype)), preferred_element_type=jnp.float32)
    )


def correlate(a: Float[Array, "*batch k m"], b: Float[Array, "*batch k n"]) -> Float[Array, "*batch m n"]:
    """`a.T @ b`, by transposing whichever is smaller."""
    return correlate(b, a).mT if a.size > b.size else product(materialize(a).mT, b)


def take(
    x: Images, row: np.ndarray, column: np.ndarray, fill: float = 0
) -> Float[Array, "batch ... channels"]:
    """`x[:, row, column]`, with `fill` wherever that lies outside the image."""
    count, height, width, channels = x.shape
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    index = np.where(inside, row * width + column, 0).astype(np.int32).reshape(-1, 1)
    # An index for each image keeps the result batch-major, and lets the batch stay sharded.
    taken = jnp.take_along_axis(
        materialize(x).reshape(count, -1, channels),
        jnp.broadcast_to(index, (count, *index.shape)),
        axis=1,
        mode="promise_in_bounds",
        wrap_negative_indices=False,
    )
    return jnp.where(inside.reshape(-1, 1), taken, fill).reshape(count, *inside.shape, channels)


def shifted_views(x: Images, stride: int, fill: float = 0) -> list[Images]:
    """What each of the nine taps of a 3×3 window sees."""
    row, column = np.ogrid[: x.shape[1] : stride, : x.shape[2] : stride]
    return [take(x, row + i, column + j, fill) for i in (-1, 0, 1) for j in (-1, 0, 1)]


def patches(x: Images, size: int, stride: int) -> Float[Array, "batch rows columns size run"]:
    """The window under each output position, as `size` runs of pixels. A run may go on past the window."""
    count, height, width, channels = x.shape
    half = size // 2
    if size == 1:
        return lax.slice(x, (0, 0, 0, 0), x.shape, (1, stride, stride, 1))[:, :, :, None]
    if channels % 8 == 0:
        row, column, i, j = np.ogrid[:height:stride, :width:stride, -half : half + 1, -half : half + 1]
        taken = take(x, row + i, column + j)
        return taken.reshape(*taken.shape[:4], -1)
    # A pixel of a few bands is too short for a vector, so copy whole runs, rounded up to whole vectors.
    run = -(-size * channels // 8) * 8
    x = materialize(jnp.pad(x, ((0, 0), (half, half), (half, half + 8), (0, 0))))
    row, column, i = np.ogrid[:height:stride, :width:stride, :size]
    starts = (((row + i) * x.shape[2] + column) * channels).astype(np.int32)
    numbers = lax.GatherDimensionNumbers(
        (4,), (), (1,), operand_batching_dims=(0,), start_indices_batching_dims=(0,)
    )
    starts_by_image = jnp.broadcast_to(starts[..., None], (count, *starts.shape, 1))
    return lax.gather(x.reshape(count, -1), starts_by_image, numbers, (1, run), mode="promise_in_bounds")
