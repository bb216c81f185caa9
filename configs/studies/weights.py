"""Figure 4 of the distillation paper: each of α, β and γ from 0 to 1, with the others at 1.

msfd study --config weights        the paper's protocol, for a GPU
msfd study --config weights:cpu    at 64 px
"""

from msfd_jax.configs.studies._protocol import protocol

from msfd_jax.studies.design import Study

WEIGHTS = ("alpha", "beta", "gamma")


def get_config(preset: str = "") -> Study:
    moved = {f"{name}={x}": {f"loss.{name}": x} for name in WEIGHTS for x in (0, 0.25, 0.5, 0.75)}
    return Study(
        variants={"student": {"method": "student"}, "all=1": {}, **moved},
        sweeps=[f"loss.{name}" for name in WEIGHTS],
        **protocol(preset),
    )
