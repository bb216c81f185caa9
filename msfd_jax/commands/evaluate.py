"""Score a model on labelled images, leaving out any that it trained on, and write a report."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a run folder, its model/ folder, or an .onnx file")
    add("source", metavar="SOURCE", help="a folder of class folders, a zip of one, a CSV, or tfds:NAME")
    add("--output", type=Path, default=Path("evaluation"), metavar="DIR", help="default: evaluation")
    add("--splits", default="", metavar="CSV", help="a file of path,split, such as a run's splits.csv")
    add("--split", choices=("train", "val", "test"), help="score only this; default: test, given --splits")


def run(args: argparse.Namespace) -> None:
    from msfd_jax.inference.evaluate import evaluate

    results = evaluate(args.model, args.source, args.output, splits=args.splits, split=args.split)
    score = results[args.split or "test"][results["shipped"]]
    low, high = score["interval"]
    interval = f"95% interval {low:.1%} to {high:.1%}"
    print(f"Accuracy {score['accuracy']:.2%} on {score['count']:,} images ({interval})")
    print(f"Report: {args.output / 'report.html'}")
