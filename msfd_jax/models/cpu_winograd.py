"""3×3 convolution with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray, 2016.

A 6×6 tile and the kernel are evaluated as polynomials at 36 points, multiplied there, and interpolated to
4×4 outputs. Each of those steps is one matrix product. It needs float32: bfloat16 loses too many digits.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from msfd_jax.models.cpu_kernels import correlate, materialize, product, take
from msfd_jax.models.plain_ops import Images, Kernel

type Tiles = Float[Array, "points tiles channels"]

_POINTS = (0, 1, -1, 2, -0.5)  # and infinity


def _evaluation(terms: int) -> np.ndarray:
    line = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(line, line)


_KERNEL, _OUTPUT, _INPUT = _evaluation(3), _evaluation(4), np.linalg.inv(_evaluation(6)).T


def pays(x: Images, kernel: Kernel, stride: int, fewest_channels: int) -> bool:
    """The transforms' cost is shared by a tile's channels, and by the tiles of a kernel."""
    tiles = x.size // x.shape[3] // 16
    fits = (len(kernel), stride, x.dtype) == (3, 1, jnp.float32)
    return fits and min(kernel.shape[2:]) >= fewest_channels and min(x.shape[1:3]) >= 4 and tiles >= 32


def _transform(matrix: np.ndarray, x: Array) -> Array:
    return product(jnp.asarray(matrix, jnp.float32), x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


def _tiles(x: Images, margin: int) -> Tiles:
    i, j, row, column = np.ogrid[
        -margin : 4 + margin, -margin : 4 + margin, : x.shape[1] : 4, : x.shape[2] : 4
    ]
    taken = take(x, row + i, column + j).reshape(len(x), i.size * j.size, -1, x.shape[3])
    return taken.swapaxes(0, 1).reshape(i.size * j.size, -1, x.shape[3])


def _finish(tiles: Tiles, kernel: Kernel, like: Images) -> Images:
    count, height, width, _ = like.shape
    y = _transform(_OUTPUT.T, product(tiles, _transform(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))))
    y = y.reshape(4, 4, count, -(-height // 4), -(-width // 4), -1).transpose(2, 3, 0, 4, 1, 5)
    return materialize(y.reshape(count, 4 * y.shape[1], 4 * y.shape[3], -1)[:, :height, :width])


def convolve(x: Images, kernel: Kernel) -> Images:
    return _finish(_transform(_INPUT, _tiles(x, 1)), kernel, x)


def gradients(x: Images, kernel: Kernel, dy: Images) -> tuple[Images, Kernel]:
    """Of `convolve`, by `x` and by `kernel`. The tiles of `dy` serve both."""
    tiles = _transform(_INPUT, _tiles(dy, 1))
    dkernel = _transform(_KERNEL.T, correlate(_transform(_OUTPUT, _tiles(x, 0)), tiles))
    return _finish(tiles, kernel[::-1, ::-1].mT, x), dkernel[::-1].reshape(kernel.shape)
