"""Writing a model as ONNX. A file gets its name only after it has passed its checks."""

import dataclasses
import functools
import itertools
import logging
import os
import time
from pathlib import Path

import numpy as np
import onnx

from msfd_jax import files
from msfd_jax.errors import InputError
from msfd_jax.inference import model_folder
from msfd_jax.inference.classifier import Classifier
from msfd_jax.inference.jax_engine import JaxEngine, calibrated_logits
from msfd_jax.inference.onnx_engine import OnnxEngine, metadata
from msfd_jax.inference.onnx_graph import translate
from msfd_jax.inference.trial_images import TrialImages, choose_images

log = logging.getLogger(__name__)

MAX_BATCH_SIZE = 256


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One form of the model on the trial images."""

    megabytes: float
    images_per_second: float
    images: int
    accuracy: float | None  # on validation images, if there are any
    agreement: float  # with the float model


def export(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    int8: bool = False,
    batch_size: int | None = None,
    images: str | None = None,
    max_loss: float = 2.0,
) -> dict[str, Measurement]:
    """Exports a run or model folder. With `int8`, returns what was measured of "float" and "int8".

    Args:
        batch_size: fixes the first dimension, for runtimes that need it.
        images: where the run's data is now, or any folder of typical images, for `int8`.
        max_loss: the points of accuracy that `int8` may cost.
    """
    output = Path(output)
    if Path(model).is_file():
        raise InputError(f"{model} is a file. Export takes a run folder or its model/ folder.")
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise InputError(f"{output} cannot be the exported file. Give a file name that ends in .onnx.")
    if batch_size is not None and not 1 <= batch_size <= MAX_BATCH_SIZE:
        raise InputError(f"--batch-size is {batch_size}. Give 1 to {MAX_BATCH_SIZE}, or none for any size.")
    if not max_loss >= 0:
        raise InputError(f"--max-loss is {max_loss:g}. Give points of accuracy, from 0.")
    if images and not int8:
        raise InputError("--images serves only to calibrate int8. Add --int8, or leave it out.")
    engine = JaxEngine(Path(model))
    card, settings = engine.card, engine.card.preprocessing
    chosen = choose_images(engine.card, engine.folder, images) if int8 else None
    logits = functools.partial(calibrated_logits, card, engine.variables, tuned=False)
    graph = translate(logits, engine.card.input_shape, settings.dtype)
    properties = metadata(card, engine.cost(), model_folder.load_training_hashes(engine.folder))

    measured = {}
    with files.staged(output) as draft:
        _save(graph, draft, properties, batch_size)
        _check_against(Classifier(engine), Classifier(OnnxEngine(draft)))
        if chosen:
            from msfd_jax.inference.quantize import quantize

            log.info("Calibrating int8 on %d images.", len(chosen.calibration))
            measured["float"], answers = _measure(draft, chosen)
            _save(quantize(graph, chosen.calibration, draft), draft, properties, batch_size)
            measured["int8"], _ = _measure(draft, chosen, answers)
            _check_loss(measured["float"], measured["int8"], max_loss)
    log.info("Wrote %s, %.1f MB.", output, output.stat().st_size / 1e6)
    return measured


def _save(graph: onnx.ModelProto, path: Path, properties: dict[str, str], batch_size: int | None) -> None:
    model = onnx.ModelProto()
    model.CopyFrom(graph)
    del model.graph.value_info[:]
    if batch_size:
        for end in (*model.graph.input, *model.graph.output):
            end.type.tensor_type.shape.dim[0].dim_value = batch_size
    onnx.helper.set_model_props(model, properties)
    onnx.checker.check_model(model, full_check=True)
    path.write_bytes(model.SerializeToString())


def _check_against(original: Classifier, exported: Classifier) -> None:
    """Compares logarithms, so that an error shows even where one class takes nearly everything."""
    settings, rng = original.card.preprocessing, np.random.default_rng(0)
    noise = rng.normal(size=(4, *original.card.input_shape)) / 2 + rng.normal(size=(4, 1, 1, 1))
    pixels = settings.mean + noise * settings.deviation
    if settings.dtype == "float32":
        pixels[0, 0] = np.nan
    else:
        pixels = pixels.clip(np.iinfo(settings.dtype).min, np.iinfo(settings.dtype).max)
    pixels = pixels.astype(settings.dtype)
    expected = np.log(np.concatenate([original.predict_prepared(image) for image in pixels[:, None]]) + 1e-20)
    found = np.log(exported.predict_prepared(pixels) + 1e-20)
    if not np.allclose(found, expected, rtol=2e-3, atol=2e-3):
        raise InputError(
            f"ONNX Runtime's log-probabilities differ from JAX's by {np.abs(found - expected).max():.2g}, so "
            "nothing was written. Please report this, with your versions of jax and onnxruntime."
        )


def _measure(
    path: Path, images: TrialImages, reference: np.ndarray | None = None
) -> tuple[Measurement, np.ndarray]:
    classifier = Classifier(OnnxEngine(path))
    classifier.predict_prepared(images.calibration[: classifier.batch_size])  # the first run allocates
    parts, seconds = [], 0.0
    for indices in itertools.batched(images.trial, 16 * classifier.batch_size):
        pixels = images.read(np.array(indices))
        began = time.perf_counter()
        parts.append(classifier.predict_prepared(pixels).argmax(axis=1))
        seconds += time.perf_counter() - began
    answers = np.concatenate(parts)
    return Measurement(
        megabytes=path.stat().st_size / 1e6,
        images_per_second=len(answers) / seconds,
        images=len(answers),
        accuracy=None if images.labels is None else float(np.mean(answers == images.labels)),
        agreement=1.0 if reference is None else float(np.mean(answers == reference)),
    ), answers


def _check_loss(before: Measurement, after: Measurement, max_loss: float) -> None:
    if before.accuracy is None or after.accuracy is None:
        loss = (1 - after.agreement) / 2  # a changed answer is often as good as the old one
        finding = f"changes the class of {1 - after.agreement:.1%} of {after.images} images"
    else:
        loss = before.accuracy - after.accuracy
        finding = f"takes validation accuracy from {before.accuracy:.1%} to {after.accuracy:.1%}"
    # In a small set, one close call is worth several points.
    if round(loss * after.images, 6) > max(1, max_loss * after.images / 100):
        raise InputError(
            f"int8 {finding}, so nothing was written. Export without --int8, or accept it with "
            f"--max-loss {np.ceil(100 * loss):g}."
        )
