"""Every command and public function, on a small input and on ten times as much, cold and warm.

    python benchmarks/commands.py FOLDER [--only predict map functions]

The inputs are generated in FOLDER, once. A whole run rewrites the tables of commands.md.
"""

import argparse
import collections
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from data import generate
from maps import GROUND_SIZE, make_scene
from processes import MSFD, Finished, watch

import msfd_jax

PAGE, HEADING = Path(__file__).with_suffix(".md"), "## Results\n"
SCALES = (1, 10)
IMAGES, SCENE_SIDE, POLYGONS, LOSS_BATCH = 300, 2000, 36, 32  # at scale 1

_QUICK = f"--config.data.source=IMAGES --config.data.ground_size={GROUND_SIZE} --config.train.epochs=1"
_QUICK += " --config.data.image_size=64"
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
INPUTS = {"IMAGES": "images", "SCENE": "scene.tif", "PLOTS": "plots.gpkg", "STUDY": "study.py"}
PRODUCTS = {"RUN": ("train", "run"), "INT8": ("export --int8", "int8.onnx")}  # which command makes each
STUDY = """from msfd_jax import Study

def get_config():
    base = {role: {"name": "tiny", "weights": ""} for role in ("student", "teacher")}
    return Study(base=base, variants={"msfd": {}}, repeats=1, confusion="msfd")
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


def output_of(name: str, folder: Path) -> Path:
    return folder / "outputs" / re.sub(r"\W+", "_", name)


def run_command(name: str, folder: Path, **environment: str) -> Finished:
    """Runs one of `COMMANDS` afresh on the inputs in `folder`, after any whose output it needs."""
    paths = {key: folder / place for key, place in INPUTS.items()} | {"OUT": output_of(name, folder)}
    for key, (maker, place) in PRODUCTS.items():
        paths[key] = output_of(maker, folder) / place
        if key in COMMANDS[name] and not paths[key].exists():
            run_command(maker, folder)
    shutil.rmtree(paths["OUT"], ignore_errors=True)
    words = (re.sub("|".join(paths), lambda key: str(paths[key[0]]), w) for w in COMMANDS[name].split())
    return watch([*MSFD, *words], **environment)


def make_inputs(folder: Path, scale: int) -> None:
    generate(folder / INPUTS["IMAGES"], IMAGES * scale)
    make_scene(scene := folder / INPUTS["SCENE"], round(SCENE_SIDE * scale**0.5), "deflate")
    make_plots(folder / INPUTS["PLOTS"], scene, POLYGONS * scale)
    (folder / INPUTS["STUDY"]).write_text(STUDY)


def command_row(name: str, folders: Iterable[Path]) -> str:
    runs = []
    for folder in folders:
        with tempfile.TemporaryDirectory() as cache:
            runs += [
                run_command(name, folder, MSFD_CACHE=cache, MPLCONFIGDIR=cache) for _ in ("cold", "warm")
            ]
    words, comma, model = name.partition(",")
    cells = " | ".join(f"{run.seconds:.1f} ({run.cpu_seconds:.1f})" for run in runs)
    return f"| `{words}`{comma}{model} | {cells} | {max(run.peak_bytes for run in runs) / 1e9:.1f} |"


def time_functions(folder: Path, scale: int) -> dict[str, list[tuple[float, float]]]:
    """Wall and processor seconds for each function's first call in this process, and for its second."""
    import jax

    from msfd_jax import losses
    from msfd_jax.data.images import find_images, read_image

    timings = collections.defaultdict(list)

    def record(name: str, call: Callable[..., object], *arguments: object) -> object:
        for _ in ("cold", "warm"):
            start, spent = time.perf_counter(), time.process_time()
            result = jax.block_until_ready(call(*arguments))
            timings[name].append((time.perf_counter() - start, time.process_time() - spent))
        return result

    record("`load_config`", msfd_jax.load_config, "siri")
    pixels = np.stack([read_image(path) for path in find_images(folder / INPUTS["IMAGES"])])
    for key, (maker, place) in PRODUCTS.items():
        name, model = key.lower(), output_of(maker, folder) / place
        classifier = record(f"`Classifier.load`, {name}", msfd_jax.Classifier.load, model)
        record(f"`Classifier.predict`, {name}", classifier.predict, pixels)

    # The first two stages of a ResNet-18 and a ResNet-50, at 200 px.
    count, key = LOSS_BATCH * scale, jax.random.key(0)
    shapes = ((12,), (12,), (50, 50, 64), (50, 50, 256), (25, 25, 128), (25, 25, 512))
    student, teacher, *stages = jax.block_until_ready([jax.random.uniform(key, (count, *s)) for s in shapes])
    labels, pairs = np.arange(count) % 12, [stages[:2], stages[2:]]
    for name, arguments in {
        "cross_entropy": (student, labels),
        "softened_kl": (student, teacher),
        "hinton_loss": (student, teacher, labels),
        "stage_distance": pairs[0],
        "msfd_loss": (student, teacher, labels, pairs),
    }.items():
        record(f"`{name}`", jax.jit(getattr(losses, name)), *arguments)
    return timings


def tables(root: Path, folders: Sequence[Path], only: tuple[str, ...]) -> Iterator[str]:
    columns = "Small, cold | Small, warm | Tenfold, cold | Tenfold, warm"
    yield f"| Command, s | {columns} | Peak memory, GB |\n" + "|---" * 6 + "|"
    yield from (command_row(name, folders) for name in COMMANDS if name.startswith(only))
    if "functions".startswith(only):
        yield f"\n| Function, ms | {columns} |\n" + "|---" * 5 + "|"
        child = [sys.executable, __file__, root, "--child"]
        small, large = (json.loads(watch([*child, scale]).output) for scale in SCALES)
        for name in small:
            cells = (f"{1000 * wall:,.1f} ({1000 * cpu:,.1f})" for wall, cpu in small[name] + large[name])
            yield f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="print these alone")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    folders = {scale: args.folder.resolve() / f"x{scale}" for scale in SCALES}
    if args.child:
        print(json.dumps(time_functions(folders[args.child], args.child)))
        return
    for scale, folder in folders.items():
        if not (folder / INPUTS["STUDY"]).exists():
            make_inputs(folder, scale)

    start, lines = time.perf_counter(), []
    for line in tables(args.folder, list(folders.values()), tuple(args.only)):
        print(line, flush=True)
        lines.append(line)
    if args.only == [""]:
        minutes = (time.perf_counter() - start) / 60
        lines.insert(0, f"The whole run took {minutes:.0f} minutes on {os.cpu_count()} cores.\n")
        method = PAGE.read_text(encoding="utf-8").partition(HEADING)[0]
        PAGE.write_text("\n".join([method + HEADING, *lines, ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
