import pytest

from msfd_jax import train
from tests.runs import small


@pytest.fixture(scope="session")
def unbroken(tints, tmp_path_factory):
    """For a method, the folder of a run that nothing disturbed. Tests leave it as it is."""
    root = tmp_path_factory.mktemp("unbroken")

    def folder(method="msfd"):
        if not (root / method).exists():
            train(small(tints, {"method": method}), root / method)
        return root / method

    return folder
