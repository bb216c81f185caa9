"""The `msfd` command: flags in, one library call, errors out."""

import argparse
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from msfd_jax.errors import InputError
from msfd_jax.files import cache_folder

COMMANDS = {
    "train": "train a classifier from a config",
    "study": "train many runs, and compare them",
    "evaluate": "score a model on labelled images",
    "predict": "classify images or folders of images",
    "map": "classify georeferenced scenes into a map",
    "export": "write a model as ONNX, in float or int8",
    "chips": "cut labelled chips from scenes and GIS labels",
}
HUGE_PAGES = "glibc.malloc.hugetlb=1"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def launch(*words: str) -> int:
    """`main` on `words` and this process's arguments, in a process that is tuned for it."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if sys.platform == "linux" and "hugetlb" not in tunables:
        # XLA maps gigabytes anew for each call, and huge pages spare most of the faults. glibc reads this
        # setting only when a process starts.
        tuned = os.environ | {"GLIBC_TUNABLES": f"{HUGE_PAGES}:{tunables}".rstrip(":")}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], tuned)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    gc.set_threshold(200_000)  # Importing and tracing make millions of objects, and little garbage.
    return main([*words, *sys.argv[1:]])


def main(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="msfd", description="Scene classifiers for aerial images.")
    if "--version" in argv[:1]:  # Reading the metadata would slow every other command.
        from importlib.metadata import version

        print("msfd-jax", version("msfd-jax"))
        return 0
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1] or ["--help"]).command
    command = importlib.import_module(f"msfd_jax.commands.{name}")
    parser = argparse.ArgumentParser(prog=f"msfd {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    flags = {word.partition("=")[0] for word in argv if word.startswith("--config.")}
    for flag in flags if name in ("train", "study") else ():
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)
    args = parser.parse_args(argv[1:])
    args.overrides = {flag.removeprefix("--config."): getattr(args, flag) for flag in sorted(flags)}

    handler, log = logging.StreamHandler(), logging.getLogger("msfd_jax")
    handler.setFormatter(_Formatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    # JAX reads this when it is imported. The library alone leaves its host's settings as they are.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    try:
        command.run(args)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        print(
            "error: Memory ran out. To train in less, lower train.batch_size or data.image_size.",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 130
    return 0
