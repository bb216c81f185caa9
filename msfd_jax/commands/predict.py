"""Classify images, or folders of images, into a CSV of path, prediction and confidence."""

import argparse
import os
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a run folder, its model/ folder, or an .onnx file")
    add("paths", type=Path, nargs="+", metavar="PATH", help="images, or folders to search for them")
    add("--output", type=Path, metavar="CSV", help="default: standard output")


def run(args: argparse.Namespace) -> None:
    from msfd_jax.inference.classifier import Classifier
    from msfd_jax.inference.predict import predict_files

    try:
        predict_files(Classifier.load(args.model), args.paths, args.output)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
