"""EuroSAT in RGB: 10 classes, 27,000 images, 64 px at 10 m. It has the preset `:fast`.

msfd train --config eurosat
"""

from ml_collections import ConfigDict
from msfd_jax.configs._fast import FAST

from msfd_jax.config import with_preset


def get_config(preset: str = "") -> ConfigDict:
    return with_preset(
        {
            "data.source": "tfds:eurosat",
            "data.validation": 0.25,
        },
        preset,
        fast=FAST,
    )
