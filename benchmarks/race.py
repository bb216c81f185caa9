"""Time to accuracy on SIRI-WHU, whole command against whole command, on the CPU. Needs the `peers` extra.

    python benchmarks/race.py SOURCE SPLITS [--seeds 0 1 2] [--contenders ours usual ...]

Each command starts with no decoded images and nothing compiled. The ImageNet weights are fetched beforehand.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msfd_jax.models import pretrained

PEERS = {"usual": [], "our_recipe": ["--recipe=ours"], "our_recipe_bfloat16": ["--recipe=ours", "--bfloat16"]}


def run(name: str, source: str, splits: str, seed: int) -> tuple[float, float]:
    """A contender's test accuracy, and its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        if name == "ours":
            settings = {"data.source": source, "data.splits": splits, "seed": seed}
            words = ["-m", "msfd_jax.main", "--config=siri:fast", f"--workdir={folder}/run"]
            words += [f"--config.{key}={value}" for key, value in settings.items()]
        else:
            words = [
                str(Path(__file__).with_name("finetune.py")),
                source,
                splits,
                f"--seed={seed}",
                *PEERS[name],
            ]
        environment = os.environ | {"MSFD_CACHE": f"{folder}/cache", "JAX_PLATFORMS": "cpu"}
        started = time.perf_counter()
        printed = subprocess.check_output([sys.executable, *words], env=environment)
        seconds = time.perf_counter() - started
        if name != "ours":
            return float(printed), seconds
        results = json.loads(Path(folder, "run/results.json").read_text("utf-8"))
        return results["test"]["student"]["accuracy"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("splits")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--contenders", nargs="+", choices=["ours", *PEERS], default=["ours", *PEERS])
    args = parser.parse_args()
    pretrained.find_weights(pretrained.IMAGENET["resnet18"])
    print("| Contender | Seed | Test accuracy, % | Seconds |\n|---|---|---|---|")
    for seed in args.seeds:
        for name in args.contenders:
            accuracy, seconds = run(name, args.source, args.splits, seed)
            print(f"| {name} | {seed} | {100 * accuracy:.2f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
