"""SIRI-WHU: 12 classes of 200 images, 200 px at 2 m. Presets: `:fast`, and `:paper`, the paper's protocol.

msfd train --config siri
"""

from ml_collections import ConfigDict
from msfd_jax.configs._fast import FAST
from msfd_jax.configs._paper import PAPER

from msfd_jax.config import with_preset


def get_config(preset: str = "") -> ConfigDict:
    return with_preset(
        {
            "data.source": "tfds:siri_whu",
            "data.image_size": 200,
            "data.validation": 0.25,
        },
        preset,
        fast=FAST,
        paper=PAPER,
    )
