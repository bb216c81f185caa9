"""Random views of a batch, made on the device. No pixel is interpolated."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Shaped

Pixels = Shaped[Array, "batch size size bands"]


def augment(key: PRNGKeyArray, pixels: Pixels, *, turns: bool, shift: float) -> Pixels:
    """Shifts each image by up to `shift` of its side, mirroring at the border, and flips it left to right.

    With `turns`, it takes any of the square's eight turns and flips instead: overhead imagery has no "up".
    """
    count, size = pixels.shape[:2]
    reach = round(shift * size)
    shift_key, flip_key = jax.random.split(key)
    offsets = jax.random.randint(shift_key, (2, count, 1), -reach, reach + 1)
    flip_rows, flip_columns, transpose = jax.random.bernoulli(flip_key, shape=(3, count, 1))

    def move_rows(x: Pixels, offset: Array, flip: Array) -> Pixels:
        index = (jnp.arange(size)[None] + offset + size * flip) % (2 * size)
        index = jnp.minimum(index, 2 * size - 1 - index)
        return jnp.take_along_axis(x, index[:, :, None, None], axis=1, mode="promise_in_bounds")

    sideways = move_rows(pixels, offsets[0], flip_rows & turns).swapaxes(1, 2)
    sideways = move_rows(sideways, offsets[1], flip_columns)
    return jnp.where(transpose[:, :, None, None] & turns, sideways, sideways.swapaxes(1, 2))
