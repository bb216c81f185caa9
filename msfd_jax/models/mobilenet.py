"""MobileNetV2 (Sandler et al., 2018)."""

import functools

import flax.linen as nn

from msfd_jax.models.layers import ConvNorm, Outputs, classify
from msfd_jax.models.plain_ops import Images

# Each group's expansion, output channels, blocks and first stride: table 2 of the paper.
GROUPS = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
# The last group at each of a ResNet's four resolutions, so that stages pair across the two families.
STAGE_ENDS = (2, 3, 5, 7)


class MobileNetV2(nn.Module):
    """Returns the logits and four stages, at 1/4 to 1/32 of the image's size."""

    classes: int
    tuned: bool = False
    frozen: frozenset[str] = frozenset()

    @nn.compact
    def __call__(self, x: Images, train: bool = False) -> Outputs:
        layer = functools.partial(ConvNorm, tuned=self.tuned, train=train, frozen=self.frozen)
        x = nn.relu6(layer(32, 3, 2, name="stem")(x))
        stages = []
        for group, (expansion, features, depth, first_stride) in enumerate(GROUPS, 1):
            for block in range(depth):
                name = f"group{group}_block{block + 1}"
                stride, width = 1 if block else first_stride, expansion * x.shape[3]
                y = nn.relu6(layer(width, 1, name=f"{name}_expand")(x)) if expansion > 1 else x
                y = nn.relu6(layer(width, 3, stride, depthwise=True, name=f"{name}_depthwise")(y))
                y = layer(features, 1, name=f"{name}_project")(y)
                x = x + y if block else y
            if group in STAGE_ENDS:
                stages.append(x)
        return classify(nn.relu6(layer(1280, 1, name="top")(x)), self.classes), stages
