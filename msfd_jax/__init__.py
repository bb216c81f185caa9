"""Small, accurate scene classifiers for aerial and satellite images."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msfd_jax.config import load_config
    from msfd_jax.errors import InputError
    from msfd_jax.inference.classifier import Classifier
    from msfd_jax.training.run import train

__all__ = ["Classifier", "InputError", "load_config", "train"]

_MODULES = {
    "Classifier": "inference.classifier",
    "InputError": "errors",
    "load_config": "config",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    # Importing JAX takes a second, which `--help` and ONNX models should not pay.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
