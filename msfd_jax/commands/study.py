"""Train a grid of runs, or resume it, and compare them. --config.KEY=VALUE changes every run."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--config",
        required=True,
        metavar="NAME[:PRESET]",
        help="a file, or one of few_labels, methods, stage_terms, teaching, two_stage, weights",
    )
    add("--workdir", type=Path, metavar="DIR", help="the study's folder (default: studies/NAME)")
    add("--sets", nargs="+", default=(), metavar="NAME", help="run only these sets, such as siri or ucmerced")
    add("--variants", nargs="+", default=(), metavar="NAME", help="run only these variants")
    add("--repeats", type=int, metavar="N", help="how many seeds and splits")


def run(args: argparse.Namespace) -> None:
    import dataclasses

    from msfd_jax.config import default_workdir
    from msfd_jax.studies.design import load_study

    study = load_study(args.config)
    if args.repeats is not None:
        study = dataclasses.replace(study, repeats=args.repeats)

    from msfd_jax.studies.run import run_study

    workdir = args.workdir or default_workdir(args.config, "studies")
    run_study(study, workdir, args.overrides, sets=args.sets, variants=args.variants)
