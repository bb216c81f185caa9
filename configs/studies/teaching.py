"""Does the teacher pay? Distillation beside the student alone, at equal epochs and at equal time.

msfd study --config teaching                ResNet-18
msfd study --config teaching:mobilenetv2
"""

from msfd_jax.configs.studies._protocol import named_sets

from msfd_jax.config import choose_preset
from msfd_jax.studies.design import Study

EPOCHS = 10
# On a CPU, a joint step takes about as long as this many of the student's.
LONGER = 4


def get_config(preset: str = "") -> Study:
    student = choose_preset(preset, {"mobilenetv2": {"student.name": "mobilenetv2"}})
    return Study(
        variants={
            "student": {"method": "student"},
            "student_longer": {"method": "student", "train.epochs": LONGER * EPOCHS},
            "msfd": {},
        },
        base={"data.image_size": 128, "data.validation": 0.25, "train.epochs": EPOCHS, **student},
        sets=named_sets("source", "ground_size"),
    )
