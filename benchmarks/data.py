"""Load times and peak memory as a set grows.

    python benchmarks/data.py FOLDER                   generates 10,000 and 100,000 JPEGs there, once
    python benchmarks/data.py --source DATA_SOURCE     measures a set of your own

Each load is a new process. Cold loads start with an empty cache. Each then reads one epoch in random order.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from processes import watch

from msfd_jax.data.dataset import load_dataset

COUNTS = (10_000, 100_000)
BATCH = 32


def generate(folder: Path, count: int) -> str:
    """Smooth 64-pixel JPEGs in ten classes, about the weight of EuroSAT's."""
    random = np.random.default_rng(0)
    for index in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        if not (path := folder / f"class{index % 10}/{index:06}.jpg").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            coarse.resize((64, 64)).save(path, quality=90)
    return str(folder)


def load_and_read(source: str) -> dict[str, float]:
    start = time.perf_counter()
    data = load_dataset(source, size_range=(64, 224))
    loaded = time.perf_counter()
    order = np.random.default_rng(0).permutation(len(data.train))
    for first in range(0, len(order), BATCH):
        data.train.pixels(order[first : first + BATCH])
    return {
        "images": len(data.assignments),
        "pixels_mb": len(data.assignments) * data.train.pixels([0]).nbytes / 1e6,
        "seconds": loaded - start,
        "rate": len(order) / (time.perf_counter() - loaded),
    }


def measure(source: str, cache: str) -> dict[str, float]:
    child = watch([sys.executable, __file__, "--child", "--source", source], MSFD_CACHE=cache)
    return json.loads(child.output) | {"peak_mb": child.peak_bytes / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("folder", nargs="?", type=Path)
    choice.add_argument("--source")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(load_and_read(args.source)))
        return
    print("| Images | Pixels | Cold load | Warm load | Random reads | Peak memory |\n" + "|---" * 6 + "|")
    for source in [args.source] if args.source else [generate(args.folder / str(n), n) for n in COUNTS]:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = measure(source, cache), measure(source, cache)
        print(
            f"| {cold['images']:,} | {cold['pixels_mb']:,.0f} MB | {cold['seconds']:.1f} s "
            f"| {warm['seconds']:.2f} s | {warm['rate']:,.0f} images/s "
            f"| {max(cold['peak_mb'], warm['peak_mb']):.0f} MB |"
        )


if __name__ == "__main__":
    main()
