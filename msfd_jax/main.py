"""`python -m msfd_jax.main` is `msfd train`."""

import sys

from msfd_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("train"))
