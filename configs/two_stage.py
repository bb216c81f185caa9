"""The two-stage classifier on UC Merced: a small CNN on a pretrained network's frozen features.

It trains on the validation images too. `:fast` takes the features of a ResNet-18.

msfd train --config two_stage
"""

from ml_collections import ConfigDict
from msfd_jax.configs._paper import TWO_STAGE

from msfd_jax.config import load_config, with_preset


def get_config(preset: str = "") -> ConfigDict:
    return with_preset(
        {**load_config("ucmerced").to_dict(), **TWO_STAGE, "data.validation": 0.0},
        preset,
        fast={"student.name": "resnet18", "student.weights": "imagenet"},
    )
