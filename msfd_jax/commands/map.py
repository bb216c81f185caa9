"""Classify a georeferenced scene, or the tiles of one survey, and print the area of each class."""

import argparse
from pathlib import Path


def band_numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not band numbers, such as 1,2,3") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a run folder, its model/ folder, or an .onnx file")
    add("scenes", type=Path, nargs="+", metavar="SCENE", help="GeoTIFF or JPEG 2000 files, or their folder")
    add("--output", type=Path, required=True, metavar="MAP", help=".tif or .geojson; a .png goes beside it")
    add("--bands", type=band_numbers, default=(), metavar="1,2,3", help="the bands that match the model's")
    add("--overlap", type=float, default=0.0, metavar="SHARE", help="0 to 0.9; 0.5 halves a cell's side")
    add("--min-confidence", type=float, default=0.0, metavar="P", help="0 to 1; cells below it get no class")
    add("--ground-size", type=float, metavar="METRES", help="per pixel of the model's training images")


def run(args: argparse.Namespace) -> None:
    from msfd_jax.inference.classifier import Classifier
    from msfd_jax.inference.map import map_scene

    summary = map_scene(
        Classifier.load(args.model),
        args.scenes,
        args.output,
        bands=args.bands,
        overlap=args.overlap,
        min_confidence=args.min_confidence,
        ground_size=args.ground_size,
    )
    rows = sorted(summary.areas.items(), key=lambda row: -row[1])
    if args.min_confidence:
        rows.append(("(unsure)", summary.unsure_area))
    total = sum(area for _, area in rows)
    print(f"{'km²':>12} {'hectares':>14} {'share':>7}  class")
    for name, area in [*rows, ("(total)", total)]:
        print(f"{area / 1e6:12.4f} {area / 1e4:14.2f} {area / total:7.1%}  {name}")
