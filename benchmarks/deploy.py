"""Size, speed and accuracy of exported models, beside PyTorch. Prints Markdown.

    python benchmarks/deploy.py RUN...

Every run joins the table of students; the first is also timed against its peers. Needs the `peers` extra.
"""

import argparse
import contextlib
import copy
import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image

from msfd_jax.data.dataset import load_examples
from msfd_jax.data.examples import Examples
from msfd_jax.inference.classifier import Classifier
from msfd_jax.inference.export import export
from msfd_jax.inference.model_folder import ModelCard, find_model, load_model, run_config
from msfd_jax.inference.onnx_engine import OnnxEngine
from msfd_jax.inference.predict import predict_files

ROUNDS, BATCH_SIZES = 7, (4, 16, 32)
BASELINE = "PyTorch float32, channels_last"

type Job = tuple[Callable[[], object], int]  # a call, and the images that it classifies


def rate(job: Job, seconds: float) -> float:
    """Images a second."""
    call, images = job
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < seconds:
        call()
        calls += 1
    return calls * images / (time.perf_counter() - began)


def race(jobs: Mapping[str, Job], seconds: float, rounds: int = ROUNDS) -> dict[str, np.ndarray]:
    """Each round's rates. The jobs take turns, so that a busy moment does not fall on one alone."""
    rates = [[rate(job, seconds) for job in jobs.values()] for _ in range(rounds)]
    return dict(zip(jobs, np.transpose(rates), strict=True))


def spread(values: np.ndarray, form: str) -> str:
    return f"{np.median(values):{form}} ({values.min():{form}}–{values.max():{form}})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print(flush=True)


def test_split(run: Path, card: ModelCard) -> tuple[Examples, np.ndarray]:
    folder = find_model(run)
    if (config := run_config(folder)) is None:
        sys.exit(f"{run} is not a run folder.")
    splits = str(folder.parent / "splits.csv")
    examples, names = load_examples(config["data"]["source"], card.preprocessing, splits=splits, split="test")
    return examples, card.class_indices(names)[examples.labels]


def student_row(run: Path, forms: Sequence[Path]) -> list[str]:
    card, _ = load_model(run)
    examples, labels = test_split(run, card)
    sizes, latencies, accuracies = [], [], []
    for path in forms:
        engine, classifier = OnnxEngine(path, threads=1), Classifier.load(path)
        one = functools.partial(engine.run, examples.pixels([0]))
        one()
        batches = np.array_split(np.arange(len(labels)), len(labels) // 64 + 1)
        answers = np.concatenate([classifier.predict_prepared(examples.pixels(batch)) for batch in batches])
        sizes.append(f"{path.stat().st_size / 1e6:.1f}")
        latencies.append(f"{1000 / np.median(race({'': (one, 1)}, 0.2)['']):.1f}")
        accuracies.append(f"{100 * np.mean(answers.argmax(axis=1) == labels):.2f}")
    cost = engine.cost()
    return [
        f"{card.architecture}, {card.preprocessing.image_size} px",
        f"{cost['parameters'] / 1e6:.2f} M",
        f"{cost['operations'] / 1e6:,.0f} M",
        *(" / ".join(pair) for pair in (sizes, latencies, accuracies)),
    ]


def peers(card: ModelCard, scratch: Path) -> dict[str, Callable[[np.ndarray], Callable[[], object]]]:
    """For each peer, a function from prepared pixels to a call that classifies them."""
    name = {"mobilenetv2": "mobilenetv2_100"}.get(card.architecture, card.architecture)
    size, _, bands = card.input_shape
    network = timm.create_model(name, num_classes=len(card.class_names), in_chans=bands).eval()
    for layer in network.modules():  # timm starts some scales at zero, which an exporter could exploit
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
    with contextlib.redirect_stdout(sys.stderr):
        example, shapes = (torch.zeros(2, bands, size, size),), ({0: torch.export.Dim("batch")},)
        torch.onnx.export(network, example, scratch / "peer.onnx", input_names=["x"], dynamic_shapes=shapes)
    session = onnxruntime.InferenceSession(scratch / "peer.onnx", providers=["CPUExecutionProvider"])

    def in_torch(dtype: torch.dtype, pixels: np.ndarray) -> Callable[[], object]:
        model = copy.deepcopy(network).to(dtype=dtype, memory_format=torch.channels_last)
        x = torch.from_numpy(card.preprocessing.scale(pixels)).permute(0, 3, 1, 2).to(dtype)
        return torch.inference_mode()(lambda: model(x))

    def in_onnx(pixels: np.ndarray) -> Callable[[], object]:
        x = np.ascontiguousarray(card.preprocessing.scale(pixels).transpose(0, 3, 1, 2))
        return lambda: session.run(None, {"x": x})

    return {
        BASELINE: functools.partial(in_torch, torch.float32),
        "PyTorch bfloat16, channels_last": functools.partial(in_torch, torch.bfloat16),
        "PyTorch's export, ONNX Runtime float32": in_onnx,
    }


def compare_speed(ours: Mapping[str, Path], pixels: np.ndarray, scratch: Path) -> None:
    classifiers = {name: Classifier.load(path) for name, path in ours.items()}
    jobs: dict[str, Job] = {}
    for name, prepare in peers(next(iter(classifiers.values())).card, scratch).items():
        choices = [(prepare(pixels[:size]), size) for size in BATCH_SIZES]
        for call, _ in choices:
            call()
        jobs[name] = max(choices, key=lambda job: rate(job, 0.5))
    for name, classifier in classifiers.items():
        jobs[name] = functools.partial(classifier.predict_prepared, pixels), len(pixels)
        classifier.predict_prepared(pixels)
    rates = race(jobs, 1)
    rows = [[name, f"{np.median(x):.0f}", spread(x / rates[BASELINE], ".2f")] for name, x in rates.items()]
    print_table(["Model", "Images a second", "Against PyTorch float32"], rows)


def command_row(name: str, model: Path, pixels: np.ndarray, photos: Sequence[Path]) -> list[str]:
    classifier = Classifier.load(model)
    bare: Job = functools.partial(classifier.predict_prepared, pixels), len(pixels)
    classifier.predict_prepared(pixels)
    paths = list(photos) * round(3 * rate(bare, 0.3) / len(photos) + 0.5)
    predict = functools.partial(predict_files, classifier, paths, photos[0].with_name("table.csv"))
    rates = race({"bare": bare, "predict": (predict, len(paths))}, 1.5)
    share = spread(rates["predict"] / rates["bare"], ".0%")
    return [name, *(f"{np.median(x):.0f}" for x in rates.values()), share]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="run folders, trained on RGB")
    runs = parser.parse_args().runs
    print(f"{os.cpu_count()} cores, torch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}.\n")
    with tempfile.TemporaryDirectory() as folder:
        scratch, rows = Path(folder), []
        for number, run in enumerate(runs):
            export(run, full := scratch / f"{number}.onnx")
            export(run, small := scratch / f"{number}_int8.onnx", int8=True, max_loss=100)
            rows.append(student_row(run, [full, small]))
        measures = [f"{measure}, float / int8" for measure in ("MB", "One-thread ms", "Test accuracy")]
        print_table(["Student", "Parameters", "Multiply-adds", *measures], rows)

        examples, _ = test_split(runs[0], load_model(runs[0])[0])
        pixels = examples.pixels(np.linspace(0, len(examples) - 1, 4 * max(BATCH_SIZES), dtype=int))
        ours = {
            "Ours, JAX float32": runs[0],
            "Ours, ONNX float32": scratch / "0.onnx",
            "Ours, ONNX int8": scratch / "0_int8.onnx",
        }
        compare_speed(ours, pixels, scratch)

        photos = [scratch / f"{number}.jpg" for number in range(len(pixels))]
        for path, image in zip(photos, pixels, strict=True):
            Image.fromarray(image).save(path, quality=90)
        rows = [command_row(name, model, pixels, photos) for name, model in ours.items()]
        header = ["Model", "Bare, images a second", "`predict`", "Share"]
        print_table(header, rows)


if __name__ == "__main__":
    main()
