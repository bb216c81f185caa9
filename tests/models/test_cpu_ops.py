import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msfd_jax.models import cpu_ops, cpu_winograd, plain_ops


def draw(*shape):
    """Values that bfloat16 holds exactly, so that both types start from the same numbers."""
    return np.random.default_rng(shape).normal(size=shape).astype(jnp.bfloat16).astype(np.float32)


def assert_same(name, x, *others, dtype=jnp.float32):
    """Values and every gradient of a tuned operation in `dtype`, against the plain one in float32."""

    def evaluate(ops, dtype, *arrays):
        def call(x, *arrays):
            given = iter(arrays)
            arguments = [other if isinstance(other, int) else next(given) for other in others]
            return jax.tree.map(jnp.float32, getattr(ops, name)(x.astype(dtype), *arguments))

        outputs, pull_back = jax.vjp(call, *arrays)
        return jax.tree.leaves((outputs, pull_back(jax.tree.map(lambda y: draw(*y.shape), outputs))))

    arrays = [x, *(other for other in others if not isinstance(other, int))]
    expected = jax.jit(functools.partial(evaluate, plain_ops, jnp.float32))(*arrays)
    found = jax.jit(functools.partial(evaluate, cpu_ops, dtype))(*arrays)
    tolerance = 1e-4 if dtype == jnp.float32 else 2e-2
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, atol=tolerance * np.abs(right).max())


TYPES = pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])


@TYPES
@pytest.mark.parametrize(
    ("size", "inputs", "outputs", "stride"),
    [
        (1, 16, 8, 1),
        (1, 8, 32, 1),
        (1, 8, 16, 2),
        (3, 8, 16, 1),
        (3, 16, 8, 2),
        (3, 64, 64, 1),
        (3, 3, 8, 2),
        (7, 3, 8, 2),
        (7, 8, 8, 2),
    ],
)
def test_normalized_convolution(size, inputs, outputs, stride, dtype):
    x, kernel = draw(4, 9, 10, inputs) + 1, draw(size, size, inputs, outputs)
    assert_same("convolve_and_normalize", x, kernel, stride, draw(outputs), draw(outputs) + 1, dtype=dtype)


@pytest.mark.parametrize("shape", [(4, 13, 10, 128), (32, 4, 4, 128)])
def test_winograds_convolution(shape):
    x, kernel = draw(*shape), draw(3, 3, 128, 136)
    assert cpu_winograd.pays(x, kernel, 1, 128)
    assert_same("convolve", x, kernel, 1)


@TYPES
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_convolution(stride, dtype):
    assert_same("convolve", draw(2, 7, 10, 16), draw(3, 3, 1, 16), stride, dtype=dtype)


@TYPES
@pytest.mark.parametrize("x", [draw(2, 7, 10, 8).round(), np.ones((1, 6, 5, 8), "f4")], ids=["ties", "flat"])
def test_pooling(x, dtype):
    assert_same("rectified_pool", x, dtype=dtype)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shape=st.tuples(
        st.integers(1, 3), st.integers(1, 13), st.integers(1, 13), st.sampled_from([1, 4, 8, 13, 64])
    ),
    size=st.sampled_from([1, 3, 7]),
    outputs=st.sampled_from([1, 5, 8, 64]),
    stride=st.sampled_from([1, 2]),
    dtype=st.sampled_from([jnp.float32, jnp.bfloat16]),
)
def test_any_shape(shape, size, outputs, stride, dtype):
    assert_same("convolve", draw(*shape), draw(size, size, shape[3], outputs), stride, dtype=dtype)
    assert_same("rectified_pool", draw(*shape).round(), dtype=dtype)
