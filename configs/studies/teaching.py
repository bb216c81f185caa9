"""Does the teacher pay? Distillation beside the student alone, at equal epochs and at equal time.

msfd study --config teaching                ResNet-18
msfd study --config teaching:mobilenetv2
msfd study --config teaching:cpu            MobileNetV2, small and brief
"""

from typing import Any

from msfd_jax.configs.studies._protocol import named_sets

from msfd_jax.config import choose_preset
from msfd_jax.studies.design import Study

MOBILE = {"student.name": "mobilenetv2"}
PRESETS: dict[str, dict[str, Any]] = {
    "mobilenetv2": MOBILE,
    "cpu": {**MOBILE, "data.image_size": 64, "train.epochs": 3},
}
# On a CPU, a joint step takes about as long as this many of the student's.
LONGER = 4


def get_config(preset: str = "") -> Study:
    base: dict[str, Any] = {"data.image_size": 128, "data.validation": 0.25, "train.epochs": 10}
    base |= choose_preset(preset, PRESETS)
    return Study(
        variants={
            "student": {"method": "student"},
            "student_longer": {"method": "student"},
            "msfd": {},
        },
        base=base,
        longer={"student_longer": LONGER},
        sets=named_sets("source"),
    )
