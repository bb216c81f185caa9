import logging
import os
from pathlib import Path

import hypothesis
import pytest

os.environ["JAX_NUM_CPU_DEVICES"] = "2"
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    import jax

    cache = tmp_path_factory.mktemp("cache")
    os.environ["MSFD_CACHE"] = str(cache)
    # Tests, and the commands that they start, compile the same few steps again and again.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache / "compiled")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real imagery that MSFD_TEST_DATA names."""
    if "MSFD_TEST_DATA" not in os.environ:
        pytest.skip("MSFD_TEST_DATA is not set")
    return Path(os.environ["MSFD_TEST_DATA"])


@pytest.fixture
def msfd(capsys):
    """Runs a command; returns its status, standard output and standard error."""
    from msfd_jax import cli

    log = logging.getLogger("msfd_jax")
    before = log.handlers, log.propagate, log.level
    yield lambda *words: (cli.main([str(word) for word in words]), *capsys.readouterr())
    log.handlers, log.propagate, log.level = before


@pytest.fixture(scope="session")
def tints(tmp_path_factory):
    """Three class folders of 15 noisy images, which their colours tell apart."""
    from tests.runs import tinted_folders

    return tinted_folders(tmp_path_factory.mktemp("tints"))
