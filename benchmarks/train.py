"""Training speed beside PyTorch and plain Flax, on this machine's CPU or GPU. Needs the `peers` extra.

    python benchmarks/train.py [--cases joint:200:32 ...] [--contenders ours usual ...] [--rounds 3]

A case is WORK:PIXELS:BATCH, and WORK is joint, student, mobilenet or inference. The contenders take turns,
and each round gives one ratio to `usual`, or on a GPU to `mixed`. docs/benchmarks.md describes them.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share a GPU.

import jax
import jax.numpy as jnp
from contenders import BUILDERS, Case

from msfd_jax.cli import HUGE_PAGES
from msfd_jax.models.cost import count_operations
from msfd_jax.models.networks import build_network
from msfd_jax.training import devices

CPU_CASES = (
    *(f"joint:{size}:32" for size in (64, 128, 200, 256)),
    *("joint:128:8", "joint:64:128", "student:200:32", "mobilenet:200:32", "inference:200:32"),
)
REFERENCE = "usual" if devices.on_cpu() else "mixed"
GPU_CASES = ("joint:200:32", "joint:200:256")
# A heap that is never returned spares PyTorch its page faults.
HEAP = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
ENVIRONMENTS = {
    **dict.fromkeys(("heap", "mixed", "compiled"), HEAP),
    **{name: {"GLIBC_TUNABLES": HUGE_PAGES} for name in ("ours", "ours_float32")},  # as the command sets it
}


def product_peak(dtype: str) -> float:
    """The best rate of a large matrix product, in operations a second."""
    product, rates = jax.jit(lambda x, y: jnp.matmul(x, y, preferred_element_type="float32")), []
    for size in (768, 1024, 1536, 2048) if devices.on_cpu() else (8192,):
        left, right = jnp.ones((2, size, size), dtype)
        for _ in range(30):
            started = time.perf_counter()
            product(left, right).block_until_ready()
            rates.append(2 * size**3 / (time.perf_counter() - started))
    return max(rates)


def operations(case: Case) -> int:
    """For one image. A backward pass costs two forward ones."""
    names = [case.settings()["student.name"], *["resnet50"] * (case.work == "joint")]
    forward = sum(2 * count_operations(build_network(name, 6), case.size, 3) for name in names)
    return forward if case.work == "inference" else 3 * forward


def race(case: Case, names: Sequence[str], rounds: int, peaks: dict[str, float]) -> None:
    children, starts, speeds, memory = {}, {}, {name: [] for name in names}, {}
    with contextlib.ExitStack() as stack:
        for name in names:
            children[name] = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, Path(__file__).with_name("contenders.py"), name, json.dumps(case)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | ENVIRONMENTS.get(name, {}),
                    text=True,
                )
            )
            # Beside a GPU there are cores enough for all to compile at once.
            for waiting in [each for each in children if each not in starts]:
                if devices.on_cpu() or name == names[-1]:
                    starts[waiting] = float(
                        children[waiting].stdout.readline() or sys.exit(f"{waiting} failed.")
                    )
        for _ in range(rounds):
            for name, child in children.items():
                print(file=child.stdin, flush=True)
                speeds[name].append(float(child.stdout.readline()))
        for name, child in children.items():
            child.stdin.close()
            usage: resource.struct_rusage = os.wait4(child.pid, 0)[2]
            memory[name] = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    for name in names:
        ratios = [ours / usual for ours, usual in zip(speeds[name], speeds[REFERENCE], strict=True)]
        speed = statistics.median(speeds[name])
        automatic = name in ("ours", "command") and case.work != "inference"
        precision = devices.choose_precision("auto") if automatic else "float32"
        peak = peaks["bfloat16" if name in ("mixed", "compiled") else precision]
        cells = [
            f"{case.work}, {case.size} px, batch {case.batch}",
            name,
            f"{speed:.1f}",
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})",
            f"{speed * operations(case) / peak:.0%}",
            f"{memory[name] / 1e9:.1f}",
            f"{starts[name]:.0f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    cpu = devices.on_cpu()
    usual = ("ours", "ours_float32", "usual", "mixed") if cpu else ("ours", "mixed", "compiled")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=CPU_CASES if cpu else GPU_CASES)
    parser.add_argument("--contenders", nargs="+", choices=[*BUILDERS, "command"], default=usual)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    peaks = {dtype: product_peak(dtype) for dtype in ("float32", "bfloat16")}
    rates = ", ".join(f"{peak / 1e9:,.0f} GFLOP/s in {dtype}" for dtype, peak in peaks.items())
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, jax {jax.__version__}: {rates}.\n")
    print(f"| Case | Contender | Images/s | Against {REFERENCE} | Of peak | Host memory, GB | Start, s |")
    print("|---" * 7 + "|")
    for text in args.cases:
        work, size, batch = text.split(":")
        names = list(dict.fromkeys([*args.contenders, REFERENCE]))
        race(Case(work, int(size), int(batch)), names, args.rounds, peaks)


if __name__ == "__main__":
    main()
