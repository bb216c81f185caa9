"""Training runs small enough for tests."""

import json
import sys

import numpy as np
import safetensors.numpy

from msfd_jax.config import make_config
from tests.data.samples import save

SMALL = {
    "data.image_size": 16,
    "data.validation": 0.25,
    "student.name": "tiny",
    "student.weights": "",
    "teacher.name": "tiny",
    "teacher.weights": "",
    "train.epochs": 6,
    "train.batch_size": 8,
    "train.learning_rate": 0.003,
    "train.precision": "float32",
}
TINTS = {"=1+1": (170, 90, 70), "<b>": (70, 160, 60), "河流": (60, 90, 170)}


def tinted_folders(root, counts=(15, 15, 15), seed=0):
    rng = np.random.default_rng(seed)
    for (name, tint), count in zip(TINTS.items(), counts, strict=False):
        for index in range(count):
            pixels = rng.normal(tint, 20, (16, 16, 3)).clip(0, 255).astype(np.uint8)
            save(root / name / f"{index:03}.png", pixels)
    return root


def small(source, changes=()):
    return make_config(SMALL, {"data.source": source}, dict(changes))


def flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def command(source, workdir, changes=()):
    settings = {**SMALL, "data.source": source, **dict(changes)}
    return [
        sys.executable,
        "-m",
        "msfd_jax.main",
        "--config=custom",
        f"--workdir={workdir}",
        *flags(settings),
    ]


def weights(workdir, folder="model"):
    return safetensors.numpy.load_file(workdir / folder / "model.safetensors")


def history(workdir):
    """metrics.jsonl, without its timings."""
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if "second" not in key} for row in rows]


def assert_same_run(workdir, other):
    np.testing.assert_equal(weights(workdir), weights(other))
    assert history(workdir) == history(other)


def stop_after(epochs):
    """An `on_epoch` that ends the run as a crash would."""
    seen = []

    def watch(row):
        seen.append(row)
        if len(seen) == epochs:
            raise SystemExit

    return watch
