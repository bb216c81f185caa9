"""Random views of a batch, made on the device. No pixel is interpolated."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

type Pixels = Shaped[Array, "batch size size bands"]


def augment(
    key: PRNGKeyArray, pixels: Pixels, *, turns: bool, shift: float, zoom: float = 0, rotate: bool = False
) -> Pixels:
    """Shifts each image by up to `shift` of its side, mirroring at the border, and flips it left to right.

    With `turns`, it takes any of the square's eight turns and flips instead: overhead imagery has no "up".
    `zoom` enlarges or shrinks it, by a factor of up to exp(zoom).
    """
    count, size, _, bands = pixels.shape
    reach = round(shift * size)
    shift_key, flip_key, zoom_key = jax.random.split(key, 3)
    offsets = jax.random.randint(shift_key, (2, count, 1, 1), -reach, reach + 1)
    flip_rows, flip_columns, transpose, tilt = jax.random.bernoulli(flip_key, shape=(4, count, 1, 1))
    scale, angle = jax.random.uniform(zoom_key, (2, count, 1, 1), minval=-1)
    line = (jnp.arange(size) - (size - 1) / 2)[None, None]
    y = line.mT * jnp.where(flip_rows & turns, -1, 1) * jnp.exp(zoom * scale)
    x = line * jnp.where(flip_columns, -1, 1) * jnp.exp(zoom * scale)
    angle = (angle * tilt * rotate / 2 + (transpose & turns)) * jnp.pi / 2
    y, x = jnp.cos(angle) * y + jnp.sin(angle) * x, jnp.cos(angle) * x - jnp.sin(angle) * y

    def mirrored(position: Array, offset: Array) -> Array:
        index = (jnp.floor(position + size / 2).astype(int) + offset) % (2 * size)
        return jnp.minimum(index, 2 * size - 1 - index)

    index = (mirrored(y, offsets[0]) * size + mirrored(x, offsets[1])).reshape(count, -1, 1)
    taken = jnp.take_along_axis(pixels.reshape(count, -1, bands), index, axis=1, mode="promise_in_bounds")
    return taken.reshape(pixels.shape)


def relight(key: PRNGKeyArray, images: Float[Array, "batch size size bands"], strength: float) -> Array:
    """Changes the contrast, brightness and tint of standardised images."""
    if not strength:
        return images
    draws = strength * jax.random.uniform(key, (len(images), 1, 1, 2 + images.shape[3]), minval=-1)
    mean = images.mean((1, 2, 3), keepdims=True)
    return (images - mean) * jnp.exp(draws[..., :1]) + mean + 2 * draws[..., 1:2] + draws[..., 2:] / 2
