"""Every method of the distillation paper: its tables 1 and 2, and the t-SNE of its figure 3.

msfd study --config methods        the paper's protocol, for a GPU
msfd study --config methods:cpu    at 64 px
"""

from msfd_jax.configs.studies._protocol import protocol

from msfd_jax.studies.design import Study

ROWS = ("hinton", "born_again", "classes_only", "msfd_spatial", "msfd_channel")
# The paper's gains over the student alone. It does not say which reading of the pairing is its own.
GAINS = {"siri": (2.08, 2.50, 2.71, 3.96, 3.96), "ucmerced": (1.66, 2.14, 1.90, 4.04, 4.04)}


def get_config(preset: str = "") -> Study:
    return Study(
        variants={
            "student": {"method": "student"},
            "msfd_spatial": {"loss.pairs": ((1, 1), (2, 2))},
            "msfd_channel": {"loss.pairs": ((3, 1), (4, 2))},
            "classes_only": {"loss.pairs": ()},
            "teacher": {"method": "teacher"},
            "hinton": {"method": "hinton", "teacher.weights": "@teacher", "loss.temperature": 4.0},
            "born_again": {"method": "born_again"},
        },
        paper={name: {row: f"{x:+.2f}" for row, x in zip(ROWS, GAINS[name], strict=True)} for name in GAINS},
        embeddings={
            "Teacher": ("teacher", -1),
            "Student alone": ("student", -1),
            "Student, class terms only": ("classes_only", -1),
            "Student, with stage terms": ("msfd_spatial", -1),
        },
        **protocol(preset),
    )
