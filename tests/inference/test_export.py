import dataclasses
import json
import re
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
import rasterio
from onnx import numpy_helper

from msfd_jax import Classifier, InputError, files
from msfd_jax.data.preprocessing import RESIZE_RULE, Footprint, Preprocessing
from msfd_jax.inference import export as exporting
from msfd_jax.inference import onnx_graph, quantize
from msfd_jax.inference.export import export
from msfd_jax.inference.model_folder import ModelCard, save_model


def operators(model):
    return {node.op_type for node in model.graph.node}


def graph_of(card, variables):
    def logits(pixels):
        return exporting.calibrated_logits(card, variables, pixels, tuned=False)

    return onnx_graph.translate(logits, card.input_shape, card.preprocessing.dtype)


def answers(model, pixels):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"pixels": pixels})[0]


def test_the_file_describes_itself(exported):
    model = onnx.load(exported)
    stored = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (7, [("", 13)])
    assert stored["class_names"] == ["=1+1", "forest", "河流"]
    assert (stored["bands"], stored["resize_rule"]) == ([1, 2, 3], RESIZE_RULE)
    assert stored["footprint"] == {"height": 40, "width": 40, "ground_size": None}
    (source,) = onnxruntime.InferenceSession(exported).get_inputs()
    assert (source.shape, source.type) == (["batch", 32, 32, 3], "tensor(uint8)")
    assert not operators(model) & {"BatchNormalization", "Mul"}


def test_mobilenet_translates_and_quantises(run, varied_variables, reference, tmp_path):
    card, variables = (
        dataclasses.replace(run.card, architecture="mobilenetv2"),
        varied_variables("mobilenetv2", 3, 3),
    )
    model, pixels = graph_of(card, variables), run.dataset.val.pixels(np.arange(0, 24, 4))
    expected = reference(card, variables, pixels)
    np.testing.assert_allclose(answers(model, pixels), expected, atol=1e-4)
    assert "Clip" in operators(model)

    small = quantize.quantize(model, pixels, tmp_path / "int8.onnx")
    np.testing.assert_allclose(answers(small, pixels), expected, atol=0.1)
    kernels = [
        numpy_helper.to_array(t)
        for t in small.graph.initializer
        if t.data_type == t.INT8 and len(t.dims) == 4
    ]
    # 2 × 255 × 64 fits the 16 bits in which x86 without VNNI adds pairs of products.
    assert sorted(int(np.abs(kernel).max()) for kernel in kernels) == [64] * 35 + [127] * 17
    assert all((kernel.shape[1] == 1) == (np.abs(kernel).max() == 127) for kernel in kernels)


def test_rounding_the_weights_leaves_the_mean_output_as_it_was():
    kernel = np.float32([64, 0.4, 0.4]).reshape(1, 3, 1, 1)  # rounds to 64, 0, 0
    bias = numpy_helper.from_array(np.float32([1]))
    quantize._correct_bias(bias, kernel, np.float32([5, 2, 3]), 64)
    np.testing.assert_allclose(numpy_helper.to_array(bias), [1 + 0.4 * 2 + 0.4 * 3])


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_multispectral_model_predicts_and_exports(varied_variables, reference, tmp_path, dtype):
    mean, deviation = (3000.0, 2900.0, 3100.0, 3050.0), (900.0, 1000.0, 1100.0, 950.0)
    settings = Preprocessing(24, (5, 1, 2, 6), 6, dtype, mean, deviation, mean, deviation)
    card, variables = (
        ModelCard("tiny", ("a", "b"), settings, Footprint(24, 24, 10.0)),
        varied_variables("tiny", 2, 4),
    )
    save_model(tmp_path / "model", card, variables, [])
    images = np.random.default_rng(0).uniform(1000, 5000, (3, 24, 24, 6)).astype(dtype)
    if dtype == "float32":
        images[0, :9, :9, 4] = np.nan
    (folder := tmp_path / "images").mkdir()
    for number, image in enumerate(images):
        with rasterio.open(folder / f"{number}.tif", "w", width=24, height=24, count=6, dtype=dtype) as file:
            file.write(image.transpose(2, 0, 1))
    export(tmp_path / "model", tmp_path / "a.onnx")
    export(tmp_path / "model", tmp_path / "b.onnx", int8=True, images=str(folder))
    expected = reference(card, variables, images[..., [4, 0, 1, 5]])
    for name, tolerance in [("model", 1e-5), ("a.onnx", 1e-5), ("b.onnx", 0.01)]:
        found = Classifier.load(tmp_path / name).predict(sorted(folder.iterdir()))
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_int8_with_a_fixed_batch(run, exported, msfd, tmp_path):
    status, out, _ = msfd("export", run.folder, "--output", tmp_path / "a.onnx", "--int8", "--batch-size=5")
    assert status == 0 and len(re.findall(r"MB .*images/s +100.00% validation accuracy.* 24 ", out)) == 2
    assert (tmp_path / "a.onnx").stat().st_size < exported.stat().st_size / 2
    assert onnxruntime.InferenceSession(tmp_path / "a.onnx").get_inputs()[0].shape == [5, 32, 32, 3]
    test = run.dataset.test
    found = Classifier.load(tmp_path / "a.onnx").predict(test.pixels(np.arange(24)))
    assert found.argmax(axis=1).tolist() == test.labels.tolist()


def test_moved_images_are_given_by_a_flag_and_test_images_are_not_read(run, msfd, tmp_path):
    folder, moved = (
        shutil.copytree(run.folder, tmp_path / "run"),
        shutil.copytree(run.source, tmp_path / "new"),
    )
    config = {"data": {"source": str(tmp_path / "old")}}
    files.write_json(folder / "config.json", {"format_version": 1, "config": config})
    for path in run.dataset.test.paths:
        (moved / path).write_bytes(b"unreadable")
    command = ["export", folder, "--output", tmp_path / "a.onnx", "--int8"]
    status, _, err = msfd(*command)
    assert status == 1 and "--images" in err and str(tmp_path / "old") in err
    status, out, _ = msfd(*command, "--images", moved)
    assert status == 0 and "validation accuracy" in out


@pytest.mark.parametrize("split", ["val", "train"])
def test_a_broken_int8_model_is_not_written(run, tmp_path, monkeypatch, split):
    def scrambled(model, *_):
        (head,) = (tensor for tensor in model.graph.initializer if len(tensor.dims) == 2)
        head.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(head), head.name))
        return model

    monkeypatch.setattr(quantize, "quantize", scrambled)
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / "splits.csv").write_bytes(
        (folder / "splits.csv").read_bytes().replace(b",val", f",{split}".encode())
    )
    (output := tmp_path / "a.onnx").write_text("old")
    with pytest.raises(InputError, match="accuracy from 100.0%" if split == "val" else "of 96 images"):
        export(folder, output, int8=True)
    assert output.read_text() == "old" and sorted(tmp_path.iterdir()) == [output, folder]


def test_a_wrong_translation_is_not_written(run, tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_graph._ARITHMETIC, "add", "Max")
    with pytest.raises(InputError, match="differ from JAX"):
        export(run.folder, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_an_unknown_operation_is_not_skipped():
    with pytest.raises(NotImplementedError, match="tanh"):
        onnx_graph.translate(jnp.tanh, (4, 4, 3), "float32")


def test_impossible_requests_are_refused(run, exported, tmp_path):
    for model, output, options, words in [
        (exported, exported, {}, "run folder"),
        (run.folder, run.folder / "model/model.safetensors", {}, "ends in .onnx"),
        (run.folder, tmp_path / "a.onnx", {"batch_size": 0}, "--batch-size"),
        (run.folder, tmp_path / "a.onnx", {"images": "somewhere"}, "--int8"),
        (run.folder, tmp_path / "a.onnx", {"int8": True, "images": str(tmp_path)}, "--images"),
    ]:
        with pytest.raises(InputError, match=words):
            export(model, output, **options)


def test_the_manuals_camera_code_gives_predicts_answer(run, exported, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/deployment.md").read_text(encoding="utf-8")
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "frame" in block)
    assert "jax" not in code
    monkeypatch.chdir(exported.parent)
    exec(code, device := {})
    rgb = np.random.default_rng(0).normal((120, 110, 80), 30, (1080, 1920, 3)).clip(0, 255).astype(np.uint8)
    (expected,) = Classifier.load(run.folder).predict([rgb])
    name, confidence = device["classify"](np.ascontiguousarray(rgb[..., ::-1]))
    assert name == run.card.class_names[expected.argmax()]
    assert confidence == pytest.approx(expected.max(), abs=1e-5)
