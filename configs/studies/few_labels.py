"""A tenth of the training labels, with the other training images unlabelled. Both take as many steps.

msfd study --config few_labels
"""

from msfd_jax.configs.studies._protocol import named_sets

from msfd_jax.config import choose_preset
from msfd_jax.studies.design import Study


def get_config(preset: str = "") -> Study:
    return Study(
        variants={"student": {"method": "student"}, "msfd": {}},
        base={
            "data.image_size": 128,
            "data.validation": 0.25,
            "data.labeled_share": 0.1,
            "train.epochs": 20,
            **choose_preset(preset, {}),
        },
        sets=named_sets("source"),
    )
