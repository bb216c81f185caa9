"""ResNets (He et al., 2016), with the bottleneck's stride on its 3×3 layer as in torchvision."""

import functools

import flax.linen as nn

from msfd_jax.models.layers import ConvNorm, Outputs, classify, operations
from msfd_jax.models.plain_ops import Images


class ResNet(nn.Module):
    """Returns the logits and the output of each of the four stages. It computes in its input's type."""

    classes: int
    depths: tuple[int, ...]
    bottleneck: bool = False
    width: int = 64
    tuned: bool = False
    headless: bool = False
    """Gives each stage before its last ReLU, and the last of them in place of logits."""
    frozen: frozenset[str] = frozenset()

    @nn.compact
    def __call__(self, x: Images, train: bool = False) -> Outputs:
        layer = functools.partial(ConvNorm, tuned=self.tuned, train=train, frozen=self.frozen)
        x = operations(self.tuned).rectified_pool(layer(self.width, 7, 2, name="stem")(x))
        stages = []
        for stage, depth in enumerate(self.depths):
            width = self.width << stage
            for block in range(depth):
                name = f"stage{stage + 1}_block{block + 1}"
                stride = 2 if stage and not block else 1
                if self.bottleneck:
                    plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                else:
                    plan = [(width, 3, stride), (width, 3, 1)]
                y = x
                for number, shape in enumerate(plan, 1):
                    y = layer(*shape, name=f"{name}_conv{number}")(y if number == 1 else nn.relu(y))
                if stride != 1 or x.shape[3] != y.shape[3]:
                    x = layer(y.shape[3], 1, stride, name=f"{name}_shortcut")(x)
                x = nn.relu(summed := x + y)
            stages.append(summed if self.headless else x)
        return stages[-1] if self.headless else classify(x, self.classes), stages
