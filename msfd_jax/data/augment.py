"""Random views of a batch, computed on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

type Pixels = Shaped[Array, "batch size size bands"]
type Targets = Float[Array, "batch classes"]


def move(
    key: PRNGKeyArray, pixels: Pixels, *, turns: bool, shift: float, zoom: float = 0, rotate: float = 0
) -> Pixels:
    """Flips each image left to right, shifts it by up to `shift` of its side, and scales it by exp(±`zoom`).

    With `turns`, it takes any of the square's eight turns and flips, and the share `rotate` of the images
    take any angle: overhead imagery has no "up". The nearest pixel is copied, and borders are mirrored.
    """
    count, size, _, bands = pixels.shape
    reach = round(shift * size)
    shift_key, flip_key, zoom_key = jax.random.split(key, 3)
    offsets = jax.random.randint(shift_key, (2, count, 1, 1), -reach, reach + 1)
    chances = np.reshape([0.5, turns / 2, turns / 2, turns * rotate], (4, 1, 1, 1))
    flip_columns, flip_rows, turned, tilted = jax.random.bernoulli(flip_key, chances, (4, count, 1, 1))
    scale, tilt = jax.random.uniform(zoom_key, (2, count, 1, 1), minval=-1)
    line = (jnp.arange(size) - (size - 1) / 2) * jnp.exp(zoom * scale)
    y, x = jnp.where(flip_rows, -line, line).mT, jnp.where(flip_columns, -line, line)
    angle = (turned + tilted * tilt / 2) * jnp.pi / 2

    def mirrored(position: Array, offset: Array) -> Array:
        index = (jnp.floor(position + size / 2).astype(int) + offset) % (2 * size)
        return jnp.minimum(index, 2 * size - 1 - index)

    row = mirrored(jnp.cos(angle) * y + jnp.sin(angle) * x, offsets[0])
    column = mirrored(jnp.cos(angle) * x - jnp.sin(angle) * y, offsets[1])
    index = (row * size + column).reshape(count, -1, 1)
    taken = jnp.take_along_axis(pixels.reshape(count, -1, bands), index, axis=1, mode="promise_in_bounds")
    return taken.reshape(pixels.shape)


def relight(key: PRNGKeyArray, images: Pixels, strength: float, deviation: ArrayLike = 1) -> Pixels:
    """Changes contrast, and then brightness and tint in proportion to each band's `deviation`."""
    if not strength:
        return images
    draws = strength * jax.random.uniform(key, (len(images), 1, 1, 2 + images.shape[3]), minval=-1)
    contrast, brightness, tint = jnp.split(draws, [1, 2], axis=3)
    mean = images.mean((1, 2, 3), keepdims=True)
    return (images - mean) * jnp.exp(contrast) + mean + (2 * brightness + tint / 2) * deviation


def cutmix(
    key: PRNGKeyArray, images: Pixels, targets: Targets, partners: np.ndarray, chance: float
) -> tuple[Pixels, Targets]:
    """Gives some images a square of their partner, up to half their area, and that share of its target."""
    count, size = images.shape[:2]
    chosen, area, across, down = jax.random.uniform(key, (4, count, 1, 1))
    side, line = jnp.sqrt(area / 2) * (chosen < chance), (jnp.arange(size) + 0.5) / size
    columns, rows = (abs(line - place * (1 - side) - side / 2) < side / 2 for place in (across, down))
    pasted = columns & rows.mT
    mixed = targets + (targets[partners] - targets) * pasted.mean((1, 2))[:, None]
    return jnp.where(pasted[..., None], images[partners], images), mixed
