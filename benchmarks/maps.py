"""`msfd map` on a large generated scene: its speed beside the bare model's, and its peak memory.

    python benchmarks/maps.py FOLDER [--side 20000] [--compress deflate] [--models int8 onnx jax]

The scene and a ResNet-18 for 200-pixel chips, with random weights, are made in FOLDER once. `map` is timed as
a whole command, start-up and picture included. The bare model classifies windows that are already in memory.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from processes import MSFD, watch

from msfd_jax import files
from msfd_jax.data.preprocessing import Footprint, Preprocessing
from msfd_jax.inference.classifier import Classifier
from msfd_jax.inference.model_folder import ModelCard, save_model

CHIP, GROUND_SIZE, CLASSES = 200, 2.0, 12
MODELS = {"int8": "int8.onnx", "onnx": "float.onnx", "jax": "model"}


def texture(side: int, random: np.random.Generator) -> np.ndarray:
    """Smooth colour under fine grain, which compresses about as well as a photograph."""
    smooth = Image.fromarray(random.integers(30, 210, (side // 40, side // 40, 3), np.uint8))
    return np.asarray(smooth.resize((side, side))) + random.integers(0, 12, (side, side, 1), np.uint8)


def make_scene(path: Path, side: int, compress: str) -> None:
    patch = texture(2048, np.random.default_rng(0)).transpose(2, 0, 1)
    with files.staged(path) as draft, rasterio.open(
        draft, "w", driver="GTiff", height=side, width=side, count=3, dtype="uint8", crs="EPSG:32650",
        transform=rasterio.Affine(GROUND_SIZE, 0, 480_000, 0, -GROUND_SIZE, 3_400_000),
        tiled=True, blockxsize=512, blockysize=512, compress=compress, zlevel=1, predictor=2,
        photometric="ycbcr" if compress == "jpeg" else "rgb",
    ) as scene:  # fmt: skip
        for _, window in scene.block_windows():
            top, left = window.row_off % 2048, window.col_off % 2048
            scene.write(patch[:, top : top + window.height, left : left + window.width], window=window)


def make_models(folder: Path) -> None:
    from msfd_jax.models.networks import build_network, random_variables

    mean, deviation = (128.0,) * 3, (50.0,) * 3
    preprocessing = Preprocessing(CHIP, (1, 2, 3), 3, "uint8", mean, deviation, mean, deviation)
    names = tuple(f"class {index}" for index in range(CLASSES))
    card = ModelCard("resnet18", names, preprocessing, Footprint(CHIP, CHIP, GROUND_SIZE))
    save_model(folder / "model", card, random_variables(build_network("resnet18", CLASSES), 3, 0), [])
    for index in range(48):
        (path := folder / f"images/{names[index % CLASSES]}/{index}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(texture(CHIP, np.random.default_rng(index))).save(path)
    export = [*MSFD, "export", folder / "model", "--output"]
    watch([*export, folder / "float.onnx"])
    watch([*export, folder / "int8.onnx", "--int8", "--max-loss", "100", "--images", folder / "images"])


def bare_rate(classifier: Classifier, seconds: float = 3) -> float:
    batch = np.stack([texture(CHIP, np.random.default_rng(0))] * 16 * classifier.batch_size)
    classifier.predict_prepared(batch)
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + seconds:
        count += len(classifier.predict_prepared(batch))
    return count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=20_000)
    parser.add_argument("--compress", choices=("deflate", "jpeg", "none"), default="deflate")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    if not (scene := args.folder / f"{args.side}-{args.compress}.tif").exists():
        make_scene(scene, args.side, args.compress)
    if not (args.folder / "int8.onnx").exists():
        make_models(args.folder)
    print("| Model | Scene | Time | Windows/s | Bare model | Share | Peak memory |\n" + "|---" * 7 + "|")
    for name in args.models:
        classifier = Classifier.load(model := args.folder / MODELS[name])
        before = bare_rate(classifier)
        seconds, _, peak, _ = watch([*MSFD, "map", model, scene, "--output", scene.with_name("map.tif")])
        bare, rate = (before + bare_rate(classifier)) / 2, (-(-args.side // CHIP)) ** 2 / seconds
        print(
            f"| {name} | {args.side:,}², {args.compress} | {seconds:.1f} s | {rate:.0f} | {bare:.0f} "
            f"| {rate / bare:.0%} | {peak / 1e9:.2f} GB |"
        )


if __name__ == "__main__":
    main()
