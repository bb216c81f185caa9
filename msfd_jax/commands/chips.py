"""Cut labelled chips from scenes: one centred on each point, and a grid inside each polygon."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scenes", type=Path, nargs="+", metavar="SCENE", help="GeoTIFF or JPEG 2000 files, or their folder")
    add("--labels", type=Path, required=True, metavar="FILE", help="a GeoPackage, shapefile or GeoJSON file")
    add("--field", required=True, metavar="NAME", help="the attribute that holds each feature's class")
    add("--size", type=int, required=True, metavar="PIXELS", help="the side of a chip")
    add("--output", type=Path, required=True, metavar="DIR", help="a new folder, to train on as data.source")
    add("--layer", metavar="NAME", help="the layer to read, if the file has several")


def run(args: argparse.Namespace) -> None:
    from msfd_jax.data.chips import cut_chips

    summary = cut_chips(
        args.scenes, args.labels, args.output, field=args.field, size=args.size, layer=args.layer
    )
    print(f"{'chips':>8} {'groups':>7}  class")
    for name, count in summary.counts.items():
        print(f"{count:8} {summary.groups[name]:7}  {name}")
