"""Where t-SNE puts a run's scored images, by their pixels or by a stage of its model."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from msfd_jax.data.dataset import load_examples
from msfd_jax.inference import model_folder
from msfd_jax.models.networks import Variables, build_network
from msfd_jax.models.two_stage import shrink
from msfd_jax.training import devices, scoring

MOST_IMAGES = 2000


def embed(folder: Path, stage: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each image's place in the plane, and its label."""
    from sklearn.manifold import TSNE

    card, variables = model_folder.load_model(folder)
    config = model_folder.run_config(folder / "model") or {}
    examples, names = load_examples(
        config["data"]["source"],
        card.preprocessing,
        splits=str(folder / "splits.csv"),
        split=config["eval"]["split"],
    )
    examples = examples.select(range(0, len(examples), -(-len(examples) // MOST_IMAGES)))
    network = build_network(card.architecture, len(card.class_names), devices.on_cpu())

    def describe(variables: Variables, pixels: jax.Array) -> jax.Array:
        images = card.preprocessing.scale(pixels)
        if stage is None:
            return shrink(images).reshape(len(images), -1)
        outputs: Any = network.apply(variables, images)
        values = outputs[1][stage]
        return values.reshape(len(images), -1, values.shape[-1]).mean(1)

    mesh = devices.make_mesh(jax.device_count())
    vectors = scoring.compute(describe, devices.replicate(variables, mesh), examples, mesh)
    places = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), random_state=0).fit_transform(vectors)
    return places, card.class_indices(names)[examples.labels]
