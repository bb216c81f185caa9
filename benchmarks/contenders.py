"""One contender of `train.py`, in a process of its own: it has its own allocator and its own peak memory.

It prepares, prints its seconds of compiling, and then answers each line of input with its images a second.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msfd_jax.config import make_config
from msfd_jax.data.dataset import load_dataset

TURN_SECONDS, MOST_STEPS = 2.5, 16
type Work = Callable[[int], int]
"""Does at most so many steps, waits for them, and returns how many images they took."""


class Case(NamedTuple):
    work: str  # joint, student, mobilenet or inference
    size: int
    batch: int

    def settings(self) -> dict[str, Any]:
        return {
            "method": "msfd" if self.work == "joint" else "student",
            "student.name": "mobilenetv2" if self.work == "mobilenet" else "resnet18",
            "student.weights": "",
            "teacher.weights": "",
            "data.source": "demo",
            "data.image_size": self.size,
            "train.batch_size": self.batch,
            "train.epochs": 100,
        }


def ours(case: Case, precision: str = "auto", tuned: bool = True) -> Work:
    """The trainer's own stepping: the cache, augmentation, every loss term, statistics and metrics."""
    import jax

    from msfd_jax.models.networks import build_network, random_variables
    from msfd_jax.training import devices, inputs, stepper
    from msfd_jax.training.methods import build_method
    from msfd_jax.training.scoring import compute_logits
    from msfd_jax.training.step import Batch, make_recipe, train_step

    config = make_config(case.settings(), {"train.precision": devices.choose_precision(precision)})
    dataset, method, mesh = load_dataset(**config.data), build_method(config), devices.make_mesh(case.batch)
    networks = {
        name: build_network(choice.name, len(dataset.class_names), tuned and devices.on_cpu())
        for name, choice in method.networks.items()
    }
    variables = {name: random_variables(network, 3, 0) for name, network in networks.items()}
    pixels = inputs.from_pixels(config, dataset)
    if case.work == "inference":
        some, placed = dataset.train.select(range(4 * case.batch)), jax.device_put(variables["student"])
        return lambda _: len(compute_logits(networks["student"], placed, some, pixels.scale, mesh))

    # Repeated, so that an epoch of the largest batch is as long as a user's.
    pixels = pixels._replace(
        train=dataset.train.select(np.resize(range(len(dataset.train)), 80 * case.batch))
    )
    recipe = make_recipe(config, networks, method.phases[0], pixels)
    state = stepper.initial_state(recipe, variables)
    if tuned:
        steps = stepper.Stepper(config, pixels, mesh, recipe, (0,), state, {})
        return lambda most: case.batch * len(steps.advance(most)["loss"])

    # One step a call, as in a usual Flax program. In a loop, a CPU's plain gradients are slower still.
    step = jax.jit(functools.partial(train_step, recipe), donate_argnums=0)
    targets = np.eye(pixels.classes, dtype=np.float32)[pixels.train.labels[: case.batch]]
    batch = Batch(pixels.train.pixels(np.arange(case.batch)), targets)
    constants = stepper.place_constants(config, {}, (0,), mesh)
    state = devices.replicate(state, mesh)

    def work(_: int) -> int:
        nonlocal state
        state, _ = jax.block_until_ready(step(state, constants, batch))
        return case.batch

    return work


def pytorch(case: Case, bfloat16: bool, compiled: bool = False) -> Work:
    """The same step with timm, channels_last and fused AdamW, on a batch that is on the device already."""
    import timm
    import torch
    from torch.nn import functional

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    names = {"joint": ["resnet18", "resnet50"], "mobilenet": ["mobilenetv2_100"]}.get(case.work, ["resnet18"])
    networks = torch.nn.ModuleList(timm.create_model(name, num_classes=6) for name in names)
    networks.to(device, memory_format=torch.channels_last).train(case.work != "inference")
    optimizer = torch.optim.AdamW(networks.parameters(), 5e-4, weight_decay=0.05, fused=True)
    pixels = torch.randint(0, 256, (case.batch, case.size, case.size, 3), dtype=torch.uint8, device=device)
    labels = torch.randint(0, 6, (case.batch,), device=device)

    def distance(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
        pair = (functional.log_softmax(x.float() / 2, 1) for x in (student, teacher.detach()))
        return 4 * functional.kl_div(*pair, reduction="batchmean", log_target=True)

    def forward(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            if case.work != "joint":
                return functional.cross_entropy(networks[0](images), labels, label_smoothing=0.1)
            outputs = []
            for network in networks:
                last, stages = network.forward_intermediates(images, indices=(1, 2))
                outputs.append([network.forward_head(last), *(x.mean(1).flatten(1) for x in stages)])
            hard = sum(functional.cross_entropy(x[0], labels, label_smoothing=0.1) for x in outputs)
            return hard + sum(map(distance, *outputs)) / 3

    objective = torch.compile(forward) if compiled else forward

    def work(most: int) -> int:
        steps = most if device == "cuda" else 1
        for _ in range(steps):
            images = ((pixels.flip(2) - 128.0) / 50).permute(0, 3, 1, 2)
            with torch.inference_mode(case.work == "inference"):
                loss = objective(images)
            if case.work != "inference":
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        loss.item()
        return steps * case.batch

    return work


def command_speed(case: Case) -> float:
    """What `python -m msfd_jax.main` logs for its second epoch."""
    settings = case.settings() | {"train.epochs": 2, "data.train_share": 0.4, "eval.split": "val"}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "msfd_jax.main", "--config=custom", f"--workdir={folder}", *flags]
        subprocess.run(command, check=True, capture_output=True)
        return json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])["images_per_second"]


def speed(work: Work) -> float:
    work(1)  # A virtual machine's host takes back memory that lies idle between turns.
    started, images = time.perf_counter(), 0
    while time.perf_counter() < started + TURN_SECONDS:
        images += work(MOST_STEPS)
    return images / (time.perf_counter() - started)


BUILDERS: dict[str, Callable[[Case], Work]] = {
    "ours": ours,
    "ours_float32": lambda case: ours(case, "float32"),
    "flax": lambda case: ours(case, "float32", tuned=False),
    "usual": lambda case: pytorch(case, bfloat16=False),
    "heap": lambda case: pytorch(case, bfloat16=False),
    "mixed": lambda case: pytorch(case, bfloat16=True),
    "compiled": lambda case: pytorch(case, bfloat16=True, compiled=True),
}


def main() -> None:
    name, case, started = sys.argv[1], Case(*json.loads(sys.argv[2])), time.perf_counter()
    if name != "command":
        (work := BUILDERS[name](case))(1)
    print(time.perf_counter() - started, flush=True)
    for _ in sys.stdin:
        print(command_speed(case) if name == "command" else speed(work), flush=True)


if __name__ == "__main__":
    main()
