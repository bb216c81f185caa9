"""The two-stage classifier on UC Merced: a small CNN on a pretrained network's frozen features.

msfd train --config two_stage
"""

from ml_collections import ConfigDict

from msfd_jax.config import load_config, with_preset


def get_config(preset: str = "") -> ConfigDict:
    return with_preset({**load_config("ucmerced").to_dict(), "method": "two_stage"}, preset)
