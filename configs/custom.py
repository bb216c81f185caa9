"""Your own images. Their size and count decide the networks' input size and the epochs. Preset: `:fast`.

msfd train --config custom --config.data.source=FOLDER
"""

from ml_collections import ConfigDict
from msfd_jax.configs._fast import FAST

from msfd_jax.config import with_preset


def get_config(preset: str = "") -> ConfigDict:
    return with_preset({}, preset, fast=FAST)
