"""Train a classifier, or resume training it. Change any setting with --config.KEY=VALUE."""

import argparse
from pathlib import Path

from msfd_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME[:PRESET]",
        help="a config file, or one of custom, demo, eurosat, siri, two_stage, ucmerced",
    )
    parser.add_argument("--workdir", type=Path, metavar="DIR", help="the run folder (default: runs/NAME)")
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument(
        "--distributed", action="store_true", help="find the other hosts from Slurm or a TPU pod"
    )
    hosts.add_argument(
        "--coordinator", metavar="HOST:PORT", help="or: the address at which process 0 listens"
    )
    hosts.add_argument("--process-count", type=int, metavar="N", help="with --coordinator")
    hosts.add_argument("--process-id", type=int, metavar="I", help="with --coordinator; from 0")


def run(args: argparse.Namespace) -> None:
    from msfd_jax.config import checked, default_workdir, load_config

    config = load_config(args.config, args.overrides)
    checked(config)  # before the slow imports
    explicit = (args.coordinator, args.process_count, args.process_id)
    if any(flag is not None for flag in explicit) and (
        None in explicit or not 0 <= explicit[2] < explicit[1]
    ):
        raise InputError(
            "Give all of --coordinator, --process-count and a --process-id from 0 to below that count."
        )

    from msfd_jax.training import devices, run

    if args.distributed or args.coordinator:
        devices.join_hosts(*explicit)
    run.train(config, args.workdir or default_workdir(args.config))
