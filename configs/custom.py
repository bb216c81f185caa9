"""Your own images. Their size and count decide the networks' input size and the epochs.

msfd train --config custom --config.data.source=FOLDER
"""

from ml_collections import ConfigDict

from msfd_jax.config import with_preset


def get_config(preset: str = "") -> ConfigDict:
    return with_preset({}, preset)
