"""What training costs besides its steps: start-up, reading batches, and memory as the set grows.

    python benchmarks/overheads.py SIRI_WHU_FOLDER SCRATCH_FOLDER

The ImageNet weights should be downloaded already. SCRATCH_FOLDER gets the JPEGs of `data.py`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from data import COUNTS, generate

from msfd_jax.data.dataset import load_dataset
from msfd_jax.training import devices, feed

TRAIN = [sys.executable, "-m", "msfd_jax.main"]


def until_first_step(source: str, cache: str) -> float:
    """The progress bar appears when the step has been compiled, and starts."""
    with tempfile.TemporaryDirectory() as workdir:
        command = [
            *TRAIN,
            "--config=siri",
            "--config.method=msfd",
            f"--config.data.source={source}",
            f"--workdir={workdir}",
        ]
        started, seen = time.perf_counter(), b""
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, env=os.environ | {"MSFD_CACHE": cache}
        ) as child:
            while b"0%|" not in seen:
                seen += child.stderr.read1() or sys.exit(seen.decode())
            child.kill()
            return time.perf_counter() - started


def reading_rate(source: str) -> float:
    """Images a second, from the cache to the device."""
    examples = load_dataset(source).train
    read, order = feed.streaming(examples, devices.make_mesh(32)), np.random.default_rng(0)
    started = time.perf_counter()
    for _ in range(20):
        read(order.integers(len(examples), size=(5, 32))).block_until_ready()
    return 20 * 5 * 32 / (time.perf_counter() - started)


def peak_memory(source: str, cache: str) -> float:
    """Of a whole run of one epoch, in megabytes. A tiny network leaves the data's share in sight."""
    settings = f"data.source={source} method=student student.name=tiny student.weights= train.epochs=1"
    settings += " data.image_size=64"
    with tempfile.TemporaryDirectory() as workdir:
        command = [
            *TRAIN,
            "--config=custom",
            f"--workdir={workdir}",
            *(f"--config.{x}" for x in settings.split()),
        ]
        child = subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | {"MSFD_CACHE": cache})
        _, status, usage = os.wait4(child.pid, 0)
    return usage.ru_maxrss / 1000 if status == 0 else sys.exit("Training failed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("scratch", type=Path)
    args = parser.parse_args()
    started = time.perf_counter()
    subprocess.run([*TRAIN, "--help"], check=True, stdout=subprocess.DEVNULL)
    print(f"--help: {time.perf_counter() - started:.2f} s")
    with tempfile.TemporaryDirectory() as cache:
        for kind in ("cold", "warm", "warm"):
            print(f"To the first step, {kind}: {until_first_step(args.source, cache):.1f} s", flush=True)
    print(f"Reading: {reading_rate(args.source):,.0f} images a second", flush=True)
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as cache:
            print(
                f"{count:,} images: {peak_memory(generate(args.scratch / str(count), count), cache):,.0f} MB"
            )


if __name__ == "__main__":
    main()
