"""`python -m msfd_jax.main FLAGS` is `msfd train FLAGS`."""

import sys

from msfd_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))
