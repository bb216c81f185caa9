"""What the stage terms add, and what holds distillation back. It scores validation images only.

msfd study --config stage_terms        the paper's protocol, for a GPU
msfd study --config stage_terms:cpu    at 64 px
"""

import jax
from jaxtyping import Array
from msfd_jax.configs.studies._protocol import protocol

from msfd_jax.losses import msfd_loss
from msfd_jax.models.layers import Outputs
from msfd_jax.studies.design import Settings, Study
from msfd_jax.training.methods import Weights

VALIDATION = {"data.validation": 0.25, "eval.split": "val", "eval.each_epoch": False}


def standardised(
    student: Outputs, teacher: Outputs, targets: Array, weights: Weights
) -> tuple[Array, dict[str, Array]]:
    """The spatial reading, with each image's map of a stage at zero mean and unit variance."""
    maps = (
        [jax.nn.standardize(stage.mean(-1, keepdims=True), (1, 2)) for stage in stages[:2]]
        for _, stages in (student, teacher)
    )
    return msfd_loss(student[0], teacher[0], targets, list(zip(*maps, strict=True)), **weights._asdict())


def get_config(preset: str = "") -> Study:
    readings: dict[str, Settings] = {
        # The mean of three terms gives the class probabilities a third of γ. This keeps that, and no more.
        "classes_third": {"loss.pairs": (), "loss.gamma": 1 / 3},
        "spatial": {},
        "channel": {"loss.pairs": ((3, 1), (4, 2))},
        "standardised": {"loss.function": standardised},
    }
    shared = protocol(preset)
    return Study(
        variants={
            "student": {"method": "student"},
            "classes": {"loss.pairs": ()},
            **readings,
            "temperature=4": {"loss.temperature": 4.0},
            "no_teacher_gradient": {"loss.teacher_gradient": False},
            **{f"imagenet_{name}": {**x, "teacher.weights": "imagenet"} for name, x in readings.items()},
        },
        **shared | {"base": shared["base"] | VALIDATION},
    )
