"""Writes format_1.zip: run folders, an ONNX file and what they gave, for test_format_1.py.

python -m tests.store_format_1

Once a format is released, its archive is never written again: later releases must read it as it is.
"""

import contextlib
import shutil
import signal
import tempfile
import zipfile
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from msfd_jax import Classifier, files, train
from msfd_jax.inference.export import export
from msfd_jax.models.networks import ARCHITECTURES, build_network, trace_shapes
from msfd_jax.training import starting_point
from tests.runs import history, small, tinted_folders

ARCHIVE = Path(__file__).with_name("format_1.zip")


def variable_shapes(architecture):
    """What a stored model of this architecture holds."""
    leaves = jax.tree.leaves_with_path(trace_shapes(build_network(architecture, 3), 32, 3)[1])
    return {"/".join(part.key for part in path): list(leaf.shape) for path, leaf in leaves}


def compressible(path, leaf):
    """At 16 px the last stages are one pixel wide, so their kernels' rims start at 0 and stay there."""
    if path[-2].key.startswith(("stage3_block1_conv2", "stage4")) and leaf.shape[:2] == (3, 3):
        return np.pad(leaf[1:2, 1:2], [(1, 1), (1, 1), (0, 0), (0, 0)])
    return leaf


def store():
    """Fills the working directory."""
    config = small(tinted_folders(Path("images")))
    with contextlib.suppress(KeyboardInterrupt):
        train(config, "stopped", lambda row: row["epoch"] == 4 and signal.raise_signal(signal.SIGINT))
    for older in sorted(Path("stopped").glob("checkpoints/*/*"), key=lambda path: int(path.name))[:-1]:
        shutil.rmtree(older)
    train(config, shutil.copytree("stopped", "finished"))
    shutil.rmtree("finished/checkpoints")
    export("finished", Path("student.onnx"))

    # Blends of the classes' colours, of which no model is sure, at a size that needs resizing.
    rng = np.random.default_rng(0)
    pixels = rng.normal(rng.uniform(70, 140, (8, 1, 1, 3)), 20, (8, 24, 24, 3)).clip(0, 255).astype(np.uint8)
    answers = {name: Classifier.load(f"finished/{name}").predict(pixels) for name in ("model", "teacher")}
    safetensors.numpy.save_file({"pixels": pixels, **answers}, "answers.safetensors")
    shapes = {name: variable_shapes(name) for name in ARCHITECTURES}
    files.write_json(Path("recorded.json"), {"history": history(Path("finished")), "shapes": shapes})

    for marker in Path().rglob("commit_success.txt"):  # Orbax notes the absolute path there.
        marker.write_text(marker.read_text().replace(f"{Path.cwd()}/", ""))
    for run in ("stopped", "finished"):
        description = files.read_json(file := Path(run, "config.json"))
        description["config"]["data"]["source"] = "images"
        files.write_json(file, description)


if __name__ == "__main__":
    draw = starting_point.random_variables
    starting_point.random_variables = lambda *args: jax.tree.map_with_path(compressible, draw(*args))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        store()
        with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path().rglob("[!.]*")):
                archive.write(path)
    print(f"{ARCHIVE}: {ARCHIVE.stat().st_size / 1e6:.2f} MB")
