"""Every command and the main functions, on a small input and on ten times as much. Prints Markdown.

    python benchmarks/commands.py FOLDER [--only predict map]

The inputs are generated in FOLDER, once. commands.md has the method and the results.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from data import generate
from maps import GROUND_SIZE, make_scene
from processes import MSFD, watch

import msfd_jax

SCALES = (1, 10)
IMAGES, SCENE_SIDE, POLYGONS, LOSS_BATCH = 300, 2000, 36, 32  # at scale 1

_QUICK = f"--config.data.source=IMAGES --config.data.ground_size={GROUND_SIZE} --config.train.epochs=1"
_ALONE = "--config.method=student --config.student.weights="
# Words in capitals are paths. Each command writes under OUT, which starts empty.
COMMANDS = {
    "--help": "--help",
    "chips": "chips SCENE --labels PLOTS --field class --size 64 --output OUT/chips",
    "train": f"train --config custom {_QUICK} {_ALONE} --workdir OUT/run",
    "study": f"study --config STUDY {_QUICK} --workdir OUT/study",
    "export": "export RUN --output OUT/float.onnx",
    "export --int8": "export RUN --output OUT/int8.onnx --int8 --max-loss 100",
    "predict, run": "predict RUN IMAGES",
    "predict, int8": "predict INT8 IMAGES",
    "evaluate, run": "evaluate RUN IMAGES --output OUT",
    "evaluate, int8": "evaluate INT8 IMAGES --output OUT",
    "map, run": "map RUN SCENE --output OUT/map.tif",
    "map, int8": "map INT8 SCENE --output OUT/map.tif",
    "map, int8, polygons": "map INT8 SCENE --output OUT/map.geojson",
}
STUDY = """from msfd_jax import Study

def get_config():
    base = {role: {"name": "tiny", "weights": ""} for role in ("student", "teacher")}
    variants = {"alone": {"method": "student"}, "msfd": {}}
    return Study(base=base, variants=variants, repeats=1, confusion="msfd")
"""


def make_plots(path: Path, scene: Path, count: int) -> None:
    """Ragged polygons in six classes, each some four chips across."""
    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 40, endpoint=False)
    with rasterio.open(scene) as raster:
        centres = random.uniform(0, raster.width, (2, count, 1))
        outlines = centres + random.uniform(110, 170, (count, 40)) * [[np.cos(angles)], [np.sin(angles)]]
        shapes = shapely.to_wkb(shapely.polygons(np.dstack(raster.transform @ tuple(outlines))))
        classes = [np.arange(count) % 6]
        pyogrio.raw.write(path, shapes, classes, ["class"], crs=raster.crs.to_wkt(), geometry_type="Polygon")


def command(name: str, folder: Path, out: Path) -> list[str]:
    """One of `COMMANDS`, on the inputs in `folder`."""
    places = {"IMAGES": "images", "SCENE": "scene.tif", "PLOTS": "plots.gpkg", "STUDY": "study.py"}
    places |= {"RUN": "run", "INT8": "int8.onnx"}
    paths = {key: folder / place for key, place in places.items()} | {"OUT": out}
    pattern = re.compile("|".join(paths))
    return [*MSFD, *(pattern.sub(lambda key: str(paths[key[0]]), word) for word in COMMANDS[name].split())]


def make_inputs(folder: Path, scale: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    generate(folder / "images", IMAGES * scale)
    make_scene(folder / "scene.tif", round(SCENE_SIDE * scale**0.5), "deflate")
    make_plots(folder / "plots.gpkg", folder / "scene.tif", POLYGONS * scale)
    (folder / "study.py").write_text(STUDY)
    for name in ("train", "export --int8"):
        watch(command(name, folder, folder))


def command_cells(name: str, folder: Path) -> tuple[list[float], int]:
    """Seconds with empty caches and then with full ones, and the peak memory."""
    with tempfile.TemporaryDirectory() as cache:
        runs = [
            watch(command(name, folder, Path(cache, out)), MSFD_CACHE=cache, MPLCONFIGDIR=cache)
            for out in ("cold", "warm")
        ]
    return [run.seconds for run in runs], max(run.peak_bytes for run in runs)


def time_functions(folder: Path, scale: int) -> dict[str, list[float]]:
    """Seconds for each function's first call in this process, and for the best of three more."""
    import jax

    from msfd_jax import losses
    from msfd_jax.data.images import find_images, read_image

    timings = {}

    def record(name: str, call: Callable[..., object], *arguments: object) -> object:
        seconds = []
        for _ in range(4):
            start = time.perf_counter()
            result = jax.block_until_ready(call(*arguments))
            seconds.append(time.perf_counter() - start)
        timings[name] = [seconds[0], min(seconds[1:])]
        return result

    record("`load_config`", msfd_jax.load_config, "siri")
    pixels = np.stack([read_image(path) for path in find_images(folder / "images")])
    for name, model in (("run", "run"), ("int8", "int8.onnx")):
        classifier = record(f"`Classifier.load`, {name}", msfd_jax.Classifier.load, folder / model)
        record(f"`Classifier.predict`, {name}", classifier.predict, pixels)

    # The first two stages of a ResNet-18 and a ResNet-50, at 200 px.
    count, key = LOSS_BATCH * scale, jax.random.key(0)
    shapes = ((12,), (12,), (50, 50, 64), (50, 50, 256), (25, 25, 128), (25, 25, 512))
    student, teacher, *stages = jax.block_until_ready([jax.random.uniform(key, (count, *s)) for s in shapes])
    labels, pairs = np.arange(count) % 12, [stages[:2], stages[2:]]
    for name, arguments in {
        "softened_kl": (student, teacher),
        "hinton_loss": (student, teacher, labels),
        "stage_distance": pairs[0],
        "msfd_loss": (student, teacher, labels, pairs),
    }.items():
        record(f"`{name}`", jax.jit(getattr(losses, name)), *arguments)
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="commands, or: functions")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    folders = {scale: args.folder.resolve() / f"x{scale}" for scale in SCALES}
    if args.child:
        print(json.dumps(time_functions(folders[args.child], args.child)))
        return
    for scale, folder in folders.items():
        if not (folder / "int8.onnx").exists():
            make_inputs(folder, scale)

    columns = "Small, cold | Small, warm | Tenfold, cold | Tenfold, warm"
    print(f"| Command, s | {columns} | Peak memory, GB |\n" + "|---" * 6 + "|")
    for name in (name for name in COMMANDS if name.startswith(tuple(args.only))):
        (small, _), (large, peak) = (command_cells(name, folder) for folder in folders.values())
        words, comma, model = name.partition(",")
        cells = " | ".join(f"{seconds:.1f}" for seconds in small + large)
        print(f"| `{words}`{comma}{model} | {cells} | {peak / 1e9:.1f} |", flush=True)
    if "functions".startswith(tuple(args.only)):
        print(f"\n| Function, ms | {columns} |\n" + "|---" * 5 + "|")
        child = [sys.executable, __file__, args.folder, "--child"]
        small, large = (json.loads(watch([*child, scale]).output) for scale in SCALES)
        for name in small:
            cells = (f"{1000 * seconds:,.{2 * (seconds < 0.01)}f}" for seconds in small[name] + large[name])
            print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
