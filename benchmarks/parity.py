"""The largest difference between each pretrained network's stages and timm's. Needs the `peers` extra."""

import jax
import numpy as np
import timm
import torch

from msfd_jax.models import pretrained
from msfd_jax.models.networks import build_network, random_variables

row, column, band = np.ogrid[:67, :67, :3]
image = np.float32(np.sin(0.3 * row + band) * np.cos(0.2 * column * (band + 1)))[None]
for name, weights in pretrained.IMAGENET.items():
    peer = timm.create_model(weights.removeprefix("timm/"), True, features_only=True).eval()
    with torch.inference_mode():
        expected = [x.permute(0, 2, 3, 1).numpy() for x in peer(torch.tensor(image).permute(0, 3, 1, 2))[1:]]
    like = random_variables(build_network(name, 2), 3, 0)
    variables = pretrained.transfer(pretrained.read_pretrained(weights, like), like, weights)
    for tuned in (False, True):
        with jax.default_matmul_precision("highest"):
            stages = jax.jit(build_network(name, 2, tuned).apply)(variables, image)[1]
        error = max(np.abs(ours - theirs).max() for ours, theirs in zip(stages, expected, strict=True))
        print(f"{weights}, {'tuned' if tuned else 'plain'}: {error:.1e}")
