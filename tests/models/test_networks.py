"""The expected figures are timm 1.1's. `python benchmarks/parity.py` compares whole stages."""

import jax
import numpy as np
import pytest
import safetensors.numpy

from msfd_jax import InputError
from msfd_jax.models import plain_ops, pretrained
from msfd_jax.models.cost import count_operations, count_parameters
from msfd_jax.models.networks import build_network, random_variables, trace_shapes

# For each stage: the mean magnitude, and the largest channel at row 1, column 2.
STAGES = {
    "resnet18.tv_in1k": [(0.56025, 1.94418), (0.21492, 1.36319), (0.11367, 0.99007), (1.13186, 9.73774)],
    "resnet50.a1_in1k": [(0.74186, 7.95638), (1.45362, 15.32498), (0.94618, 24.76403), (0.03133, 4.2918)],
    "mobilenetv2_100.ra_in1k": [
        (7.99435, 16.47077),
        (9.12778, 28.62594),
        (4.63627, 18.48745),
        (1.85098, 7.79634),
    ],
}


@pytest.mark.parametrize(
    ("name", "parameters", "operations"),
    [
        ("resnet18", 11_689_512, 1_814_073_344),
        ("resnet34", 21_797_672, 3_663_761_408),
        ("resnet50", 25_557_032, 4_089_184_256),
        ("mobilenetv2", 3_504_872, 300_774_272),
    ],
)
def test_sizes_are_the_published_ones(name, parameters, operations):
    network = build_network(name, 1000)
    assert count_parameters(trace_shapes(network, 32, 3)[1]) == parameters
    assert count_operations(network, 224, 3) == operations


@pytest.mark.parametrize("weights", STAGES)
def test_pretrained_stages_are_timms(weights):
    try:
        file = str(pretrained.find_weights(f"timm/{weights}"))
    except InputError as error:
        pytest.skip(str(error))
    name = weights.partition(".")[0].removesuffix("_100")
    like = random_variables(build_network(name, 2), 3, 0)
    variables = pretrained.transfer(pretrained.read_pretrained(file, like), like, file)
    row, column, band = np.ogrid[:67, :67, :3]
    image = np.float32(np.sin(0.3 * row + band) * np.cos(0.2 * column * (band + 1)))[None]
    with jax.default_matmul_precision("highest"):
        stages = jax.jit(build_network(name, 2, tuned=name == "resnet18").apply)(variables, image)[1]
    found = [(np.abs(x).mean(), x[0, 1, 2].max()) for x in jax.device_get(stages)]
    np.testing.assert_allclose(found, STAGES[weights], atol=1e-4)


@pytest.mark.parametrize("bands", [1, 2, 3, 13])
def test_an_adapted_stem_answers_a_grey_image_as_before(bands):
    rng = np.random.default_rng(0)
    kernel, grey = np.float32(rng.normal(size=(7, 7, 3, 4))), np.float32(rng.normal(size=(1, 9, 9, 1)))
    with jax.default_matmul_precision("highest"):
        found = plain_ops.convolve(grey.repeat(bands, 3), pretrained.adapt_stem(kernel, bands))
        np.testing.assert_allclose(found, plain_ops.convolve(grey.repeat(3, 3), kernel), atol=1e-4)


def test_a_file_of_other_weights_is_refused(tmp_path):
    like, file = random_variables(build_network("tiny", 2), 3, 0), str(tmp_path / "w.safetensors")
    safetensors.numpy.save_file({"dense.weight": np.zeros(2, np.float32)}, file)
    with pytest.raises(InputError, match="another architecture"):
        pretrained.transfer(pretrained.read_pretrained(file, like), like, file)
    (tmp_path / "w.safetensors").write_bytes(b"\x80\x04a pickle")
    with pytest.raises(InputError, match="not a safetensors file"):
        pretrained.read_pretrained(file, like)


def test_tuned_and_plain_networks_have_the_same_gradients_and_statistics():
    variables = random_variables(build_network("tiny", 3), 3, 0)
    images = np.random.default_rng(0).normal(size=(6, 37, 37, 3)).astype(np.float32)

    def differentiate(tuned):
        def loss(params):
            (logits, _), statistics = build_network("tiny", 3, tuned).apply(
                {**variables, "params": params}, images, train=True, mutable="batch_stats"
            )
            return jax.nn.log_softmax(logits)[:, 0].sum(), statistics

        with jax.default_device("cpu"):  # Only a CPU ever runs the tuned operations.
            return jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(variables["params"]))

    for tuned, plain in zip(differentiate(True), differentiate(False), strict=True):
        np.testing.assert_allclose(tuned, plain, atol=1e-3 * np.abs(plain).max())
