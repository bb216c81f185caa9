"""Small, accurate scene classifiers for aerial and satellite images."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msfd_jax.config import load_config
    from msfd_jax.errors import InputError
    from msfd_jax.inference.classifier import Classifier
    from msfd_jax.studies.design import Study
    from msfd_jax.studies.run import run_study
    from msfd_jax.training.run import train

__all__ = ["Classifier", "InputError", "Study", "load_config", "run_study", "train"]

_MODULES = {
    "Classifier": "inference.classifier",
    "InputError": "errors",
    "Study": "studies.design",
    "load_config": "config",
    "run_study": "studies.run",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    # Importing JAX takes a second, which `--help` and ONNX models should not pay.
    if name == "losses":
        return importlib.import_module(f"{__name__}.losses")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
