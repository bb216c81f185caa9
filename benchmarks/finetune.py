"""The PyTorch side of `race.py`: a ResNet-18 fine-tuned with timm, from image files to a test accuracy.

python benchmarks/finetune.py SOURCE SPLITS [--recipe usual|ours] [--bfloat16] [--seed 0]
"""

import argparse
import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional


class Recipe(NamedTuple):
    size: int = 200
    epochs: int = 8
    batch: int = 32
    rate: float = 5e-4
    head_rate: float = 5e-4
    frozen_stages: int = 0
    shift: float = 0.0
    zoom: float = 0.0
    light: float = 0.0


def our_recipe() -> Recipe:
    """What `siri:fast` comes to on the published split's 1,440 training images."""
    from msfd_jax.config import load_config

    config = load_config("siri:fast")
    train, augment = config.train, config.augment
    return Recipe(
        config.data.size_range[1],
        round(train.images / 1440),
        train.batch_size,
        train.learning_rate,
        train.learning_rate * train.head_factor,
        train.frozen_stages,
        augment.shift,
        augment.zoom,
        augment.light,
    )


def load(source: Path, splits: Path, size: int) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """The pixels and labels of the training and test splits."""
    files = {path.relative_to(source).with_suffix(""): path for path in source.glob("*/*")}
    classes, sets = sorted({name.parent.name for name in files}), {}
    rows = list(csv.DictReader(splits.read_text().splitlines()))
    for split in ("train", "test"):
        names = (Path(row["path"]).with_suffix("") for row in rows if row["split"] == split)
        paths = [files[name] for name in names if name in files]
        images = [Image.open(p).convert("RGB").resize((size, size), Image.Resampling.BILINEAR) for p in paths]
        labels = [classes.index(path.parent.name) for path in paths]
        sets[split] = torch.tensor(np.stack(images)), torch.tensor(labels)
    return sets


def view(image: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    """One of the eight turns and flips of a standardised image, with the recipe's other changes."""
    if recipe.shift:
        size, (scale, contrast, brightness, *tint) = len(image), torch.empty(6).uniform_(-1, 1)
        line = (torch.arange(size) - (size - 1) / 2) * (recipe.zoom * scale).exp() + size / 2
        reach = round(recipe.shift * size)
        index = (line.floor().long() + torch.randint(-reach, reach + 1, (2, 1))) % (2 * size)
        rows, columns = index.minimum(2 * size - 1 - index)
        image = image[rows][:, columns]
        image = torch.lerp(image.mean(), image, (recipe.light * contrast).exp())
        image += recipe.light * (2 * brightness + torch.stack(tint) / 2)
    return (image.flip(0) if torch.rand(()) < 0.5 else image).rot90(int(torch.randint(4, ())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("splits", type=Path)
    parser.add_argument("--recipe", choices=("usual", "ours"), default="usual")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    recipe = our_recipe() if args.recipe == "ours" else Recipe()
    sets = load(args.source, args.splits, recipe.size)
    pixels, labels = sets["train"]

    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=int(labels.max()) + 1)
    network.to(memory_format=torch.channels_last)
    mean, deviation = (255 * torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    stages = [network.conv1, network.bn1, network.layer1, network.layer2, network.layer3, network.layer4]
    first = recipe.frozen_stages and recipe.frozen_stages + 2
    torch.nn.ModuleList(stages[:first]).requires_grad_(False).eval()
    groups = [{"params": part.parameters()} for part in (torch.nn.ModuleList(stages[first:]), network.fc)]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    steps = recipe.epochs * -(-len(labels) // recipe.batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [recipe.rate, recipe.head_rate], steps, pct_start=0.15
    )

    def logits(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bfloat16):
            return network(batch.permute(0, 3, 1, 2)).float()

    for _ in range(recipe.epochs):
        for chosen in torch.randperm(len(labels)).split(recipe.batch):
            batch = torch.stack([view(image, recipe) for image in (pixels[chosen] - mean) / deviation])
            optimizer.zero_grad()
            functional.cross_entropy(logits(batch), labels[chosen], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()

    network.eval()
    with torch.inference_mode():
        guesses = torch.cat([logits((x - mean) / deviation).argmax(1) for x in sets["test"][0].split(32)])
    print((guesses == sets["test"][1]).float().mean().item())


if __name__ == "__main__":
    main()
