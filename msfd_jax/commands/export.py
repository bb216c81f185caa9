"""Write a model as an ONNX file that takes raw pixels and needs only ONNX Runtime."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a run folder or its model/ folder")
    add("--output", type=Path, required=True, metavar="FILE.onnx")
    add("--int8", action="store_true", help="quantise: a quarter of the size, and faster")
    add("--batch-size", type=int, metavar="N", help="fix the batch size; default: any")
    add("--images", metavar="SOURCE", help="for --int8: where the run's data is now, or a folder of images")
    add(
        "--max-loss",
        type=float,
        default=2.0,
        metavar="POINTS",
        help="accuracy that int8 may cost; default: 2",
    )


def run(args: argparse.Namespace) -> None:
    from msfd_jax.inference.export import export

    measured = export(
        args.model,
        args.output,
        int8=args.int8,
        batch_size=args.batch_size,
        images=args.images,
        max_loss=args.max_loss,
    )
    for name, form in measured.items():
        quality = f"{form.agreement:.2%} of {form.images:,} answers are float's"
        if form.accuracy is not None:
            quality = f"{form.accuracy:.2%} validation accuracy, {quality}"
        print(f"{name:>5} {form.megabytes:6.1f} MB {form.images_per_second:8,.0f} images/s  {quality}")
