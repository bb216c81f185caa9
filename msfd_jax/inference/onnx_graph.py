"""Translating a traced JAX function into ONNX, so that no network is defined twice.

Whatever does not depend on the pixels is computed here and stored as weights, which folds BatchNorm.
Images are NHWC in the trace and NCHW in the graph.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr, Literal
from onnx import helper, numpy_helper

from msfd_jax.inference.onnx_engine import INPUT, OUTPUT

# The oldest opset with per-channel quantisation, and its IR version: ONNX Runtime 1.6 of 2020 has both.
OPSET, IR_VERSION = 13, 7

_NCHW = (0, 3, 1, 2)
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div"}


@dataclasses.dataclass(eq=False)
class Node:
    """An ONNX operator that depends on the pixels. Its inputs are nodes and constant arrays."""

    operator: str
    inputs: Sequence[Any] = ()
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)


def translate(
    logits: Callable[[jax.Array], jax.Array], image_shape: Sequence[int], dtype: str
) -> onnx.ModelProto:
    """A model from any number of NHWC images of `dtype` to the softmax of `logits`."""
    traced = jax.make_jaxpr(logits)(jax.ShapeDtypeStruct((1, *image_shape), dtype))
    pixels = Node(INPUT)
    floats = Node("Cast", [pixels], {"to": onnx.TensorProto.FLOAT})
    (result,) = _follow(traced, [Node("Transpose", [floats], {"perm": _NCHW})])

    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []
    names = {pixels: INPUT}

    def write(value: Node | np.ndarray, name: str = "") -> str:
        if not isinstance(value, Node):
            weights.append(numpy_helper.from_array(value, f"constant_{len(weights)}"))
            return weights[-1].name
        if value not in names:
            inputs = [write(operand) for operand in value.inputs]
            names[value] = name = name or f"{value.operator.lower()}_{len(nodes)}"
            nodes.append(helper.make_node(value.operator, inputs, [name], name, **value.attributes))
        return names[value]

    write(Node("Softmax", [result], {"axis": 1}), OUTPUT)
    pixel_type, classes = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), traced.out_avals[0].shape[1]
    source = helper.make_tensor_value_info(INPUT, pixel_type, ["batch", *image_shape])
    target = helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, ["batch", classes])
    graph = helper.make_graph(nodes, "classifier", [source], [target], weights)
    return helper.make_model(
        graph, producer_name="msfd-jax", ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]
    )


def _follow(traced: ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
    """Runs a trace on a mixture of nodes and constants."""
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for step in jaxpr.eqns:
        operands = [read(variable) for variable in step.invars]
        if step.primitive.name in _CALLS:
            results = _follow(step.params[_CALLS[step.primitive.name]], operands)
        elif any(isinstance(operand, Node) for operand in operands):
            results = [
                _translate_step(step, *(x if isinstance(x, Node) else np.asarray(x) for x in operands))
            ]
        else:
            results = [step.primitive.bind(*operands, **step.params)]
        values.update(zip(step.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _translate_step(step: Any, *operands: Any) -> Node:
    """One primitive, in the forms that the networks use. Export checks the outcome against JAX."""
    params, rank = step.params, step.outvars[0].aval.ndim
    match step.primitive.name, operands:
        case "convert_element_type", [x] if params["new_dtype"] == np.float32:
            return x
        case "conv_general_dilated", [x, kernel]:
            attributes = {
                "kernel_shape": kernel.shape[:2],
                "strides": params["window_strides"],
                "pads": np.transpose(params["padding"]).ravel().tolist(),
                "group": params["feature_group_count"],
            }
            return Node("Conv", [x, kernel.transpose(3, 2, 0, 1)], attributes)
        case "dot_general", [x, kernel]:
            return Node("Gemm", [x, kernel.T], {"transB": 1})
        case "add", [Node("Conv" | "Gemm", [x, kernel]) as layer, np.ndarray() as bias]:
            return Node(layer.operator, [x, kernel, bias.ravel()], layer.attributes)
        case "max", [x, np.ndarray(shape=()) as low] if low == 0:
            return Node("Relu", [x])
        case "min", [Node("Relu", [x]), np.ndarray(shape=()) as high]:
            return Node("Clip", [x, np.zeros_like(high), high])
        case "reduce_window_max", [x]:
            attributes = {
                "kernel_shape": params["window_dimensions"][1:3],
                "strides": params["window_strides"][1:3],
                "pads": np.transpose(params["padding"][1:3]).ravel().tolist(),
            }
            return Node("MaxPool", [x], attributes)
        case "reduce_sum", [x] if params["axes"] == (1, 2):
            area = np.asarray(math.prod(step.invars[0].aval.shape[1:3]), np.float32)
            return Node("Mul", [Node("Flatten", [Node("GlobalAveragePool", [x])]), area])
        case "div", [Node("Mul", [x, np.ndarray(shape=()) as area]), np.ndarray(shape=()) as y] if area == y:
            return x
        case "concatenate", _ if rank == 2:
            return Node("Concat", operands, {"axis": 1})
        case "pad", [x, np.ndarray(shape=()) as fill] if rank == 2:
            return Node("Pad", [x, np.array(params["padding_config"], np.int64).T[:2].ravel(), fill])
        case "reshape", [x] if rank == 2:
            return Node("Flatten", [Node("Transpose", [x], {"perm": (0, 2, 3, 1)})])
        case "reshape", [x] if rank == 4 and params["new_sizes"][3] == 1:
            return Node("Reshape", [x, np.array((-1, 1, *params["new_sizes"][1:3]), np.int64)])
        case "ne", [x, y] if x is y:
            return Node("IsNaN", [x])
        case "select_n", [condition, otherwise, chosen]:
            return Node("Where", [_operand(x, step) for x in (condition, chosen, otherwise)])
        case name, _ if name in _ARITHMETIC:
            return Node(_ARITHMETIC[name], [_operand(x, step) for x in operands])
    raise NotImplementedError(f"There is no translation to ONNX for {step}.")


def _operand(value: Node | np.ndarray, step: Any) -> Node | np.ndarray:
    """An operand of an elementwise operator, ready to broadcast over NCHW."""
    if isinstance(value, Node):
        return value
    if np.all(value == value.flat[0]):
        return np.asarray(value.flat[0])
    if value.ndim == 2:
        return value
    # ONNX Runtime scales an int8 model's input as NHWC, where a loop over three bands at a time would take
    # a third of MobileNetV2's run. A whole row of constants gives it long loops.
    row = (1, 1, *step.outvars[0].aval.shape[2:])
    return np.broadcast_to(value, row).transpose(_NCHW)
