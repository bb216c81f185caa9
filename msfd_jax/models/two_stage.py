"""The two-stage classifier of Marmanis et al. (2016): frozen features, folded into a square, then a CNN."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from msfd_jax.models.layers import ConvNorm, Outputs
from msfd_jax.models.plain_ops import EPSILON, Images

type Features = Float[Array, "batch features"]

DROPOUT = 0.5


class SmallCnn(nn.Module):
    """Two convolutions and two dense layers. Its one stage is the hidden dense layer."""

    classes: int
    tuned: bool = False

    @nn.compact
    def __call__(self, x: Images, train: bool = False) -> Outputs:
        for number, features in enumerate((16, 16), 1):
            x = nn.relu(ConvNorm(features, 3, number, tuned=self.tuned, train=train, name=f"conv{number}")(x))
        dropout = nn.Dropout(DROPOUT, deterministic=not train)
        hidden = nn.relu(nn.Dense(256, name="hidden")(dropout(x.reshape(len(x), -1).astype(jnp.float32))))
        return nn.Dense(self.classes, name="head")(dropout(hidden)), [hidden]


class PixelCnn(nn.Module):
    """The paper's baseline: the same CNN on pixels, shrunk to about the size of the square."""

    classes: int
    tuned: bool = False

    @nn.compact
    def __call__(self, x: Images, train: bool = False) -> Outputs:
        return SmallCnn(self.classes, self.tuned, name="cnn")(shrink(x), train)


class TwoStage(nn.Module):
    """Takes images or, skipping the backbone, their `features`. Its stages are those and the CNN's."""

    backbone: nn.Module
    classes: int
    tuned: bool = False

    def features(self, x: Images) -> Features:
        """The last two stages before their ReLU, averaged over positions and joined."""
        return jnp.concatenate([stage.mean((1, 2)) for stage in self.backbone(x)[1][2:]], axis=1)

    @nn.compact
    def __call__(self, x: Images | Features, train: bool = False) -> Outputs:
        features = self.features(x) if x.ndim == 4 else x
        count = features.shape[1]
        mean = self.variable("batch_stats", "mean", jnp.zeros, count).value
        variance = self.variable("batch_stats", "variance", jnp.ones, count).value
        features = (features - mean[None]) * jax.lax.rsqrt(variance + EPSILON)[None]
        side = math.isqrt(count - 1) + 1
        square = jnp.pad(features, ((0, 0), (0, side**2 - count))).reshape(-1, side, side, 1)
        logits, stages = SmallCnn(self.classes, self.tuned, name="cnn")(square, train)
        return logits, [features, *stages]


def shrink(x: Images) -> Images:
    """Images as the baselines on pixels see them."""
    return jax.image.resize(x, (len(x), 32, 32, x.shape[3]), "linear")
