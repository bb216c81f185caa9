"""Both networks from random weights, on generated scenes. It needs no download. `:fast` omits the teacher.

msfd train --config demo
"""

from ml_collections import ConfigDict
from msfd_jax.configs._paper import SHIFTS_AND_FLIPS

from msfd_jax.config import with_preset


def get_config(preset: str = "") -> ConfigDict:
    return with_preset(
        {
            **SHIFTS_AND_FLIPS,
            "method": "msfd",
            "data.source": "demo",
            "data.image_size": 48,
            "student.weights": "",
            "teacher.weights": "",
            "train.epochs": 5,
            "train.learning_rate": 1e-3,
        },
        preset,
        fast={"method": "student"},
    )
