"""The two-stage paper's table, confusion matrix and t-SNE, on its 70/10/20 splits.

msfd study --config two_stage
"""

from msfd_jax.configs._paper import TWO_STAGE
from msfd_jax.configs.studies._protocol import named_sets

from msfd_jax.config import choose_preset
from msfd_jax.studies.design import Study


def get_config(preset: str = "") -> Study:
    return Study(
        variants={"two_stage": {"method": "two_stage"}},
        base={**TWO_STAGE, "data.train_share": 0.8, "data.validation": 0.125, **choose_preset(preset, {})},
        sets=named_sets("source", "image_size"),
        paper={"ucmerced": {"two_stage": "92.4%", "two_stage: forest_on_features": "86.9%"}},
        embeddings={
            "Pixels": ("two_stage", None),
            "Fused features": ("two_stage", 0),
            "The CNN's last layer": ("two_stage", 1),
        },
        confusion="two_stage",
    )
