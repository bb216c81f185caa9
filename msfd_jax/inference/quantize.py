"""Static int8 quantisation: unsigned activations, and signed weights with a scale for each output channel."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from msfd_jax.inference.onnx_engine import INPUT

# Scaling and the dense layer stay in float: they take no time, and confidence stays smooth.
_OPERATORS = ["Conv", "Relu", "Clip", "Add", "MaxPool", "GlobalAveragePool"]


class _Images(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self._feeds = ({INPUT: image[None]} for image in pixels)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize(model: onnx.ModelProto, pixels: np.ndarray, scratch: Path) -> onnx.ModelProto:
    """An int8 copy of a float model, calibrated on prepared `pixels`."""
    model = onnx.shape_inference.infer_shapes(model)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [node.input for node in model.graph.node if node.op_type == "Conv"]
    means = _channel_means(model, {inputs[0] for inputs in layers}, pixels)
    overrides = {}
    for source, kernel, bias in layers:
        # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights overflow. Depthwise
        # layers are computed otherwise, and need the eighth bit most.
        depthwise = weights[kernel].dims[1] < len(means[source])
        overrides[kernel] = [{"axis": 0, "reduce_range": not depthwise}]
        _correct_bias(
            weights[bias], numpy_helper.to_array(weights[kernel]), means[source], 127 if depthwise else 64
        )
    add_pre_process_metadata(model)  # the graph is already folded
    quantization.quantize_static(
        model,
        scratch,
        _Images(pixels),
        op_types_to_quantize=_OPERATORS,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        extra_options={"TensorQuantOverrides": overrides},
    )
    return onnx.load(scratch)


def _channel_means(
    model: onnx.ModelProto, tensors: Iterable[str], pixels: np.ndarray
) -> dict[str, np.ndarray]:
    probe, names = onnx.ModelProto(), sorted(tensors)
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    means = [[x.mean(axis=(0, 2, 3)) for x in session.run(names, feed)] for feed in _Images(pixels)]
    return {name: np.mean(column, axis=0) for name, *column in zip(names, *means, strict=True)}


def _correct_bias(bias: onnx.TensorProto, kernel: np.ndarray, input_means: np.ndarray, levels: int) -> None:
    """Takes from `bias` the mean error that rounding `kernel` will add (Nagel et al., 2019)."""
    step = np.abs(kernel).max(axis=(1, 2, 3), keepdims=True).clip(1e-30) / levels
    errors = (np.rint(kernel / step) * step - kernel).sum(axis=(2, 3))
    shift = (errors * input_means.reshape(-1, kernel.shape[1])).sum(axis=1)
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) - shift, bias.name))
