import os
from pathlib import Path

import pytest

os.environ["JAX_NUM_CPU_DEVICES"] = "2"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["MSFD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real imagery that MSFD_TEST_DATA names."""
    if "MSFD_TEST_DATA" not in os.environ:
        pytest.skip("MSFD_TEST_DATA is not set")
    return Path(os.environ["MSFD_TEST_DATA"])
