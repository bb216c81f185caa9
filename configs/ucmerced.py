"""UC Merced: 21 classes of 100 images, 256 px at 0.3 m. Presets: `:fast`, and `:paper`, the paper's protocol.

msfd train --config ucmerced
"""

from ml_collections import ConfigDict
from msfd_jax.configs._fast import FAST
from msfd_jax.configs._paper import PAPER

from msfd_jax.config import with_preset


def get_config(preset: str = "") -> ConfigDict:
    return with_preset(
        {
            "data.source": "tfds:uc_merced",
            "data.image_size": 224,
            "data.validation": 0.25,
        },
        preset,
        fast=FAST,
        paper={**PAPER, "data.image_size": 256},
    )
