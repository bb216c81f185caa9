"""Running a model folder in JAX."""

import functools
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from msfd_jax.errors import InputError
from msfd_jax.inference import model_folder
from msfd_jax.inference.model_folder import ModelCard
from msfd_jax.models.cost import count_operations, count_parameters, cpu_batch_size
from msfd_jax.models.networks import ARCHITECTURES, build_network


def calibrated_logits(
    card: ModelCard, variables: Mapping[str, Any], pixels: Any, *, tuned: bool
) -> jax.Array:
    """The whole model but its softmax, from raw pixels. Export translates this function."""
    network = build_network(card.architecture, len(card.class_names), tuned=tuned)
    # Accelerators would otherwise round products to TF32 or bfloat16, and disagree with the exported file.
    with jax.default_matmul_precision("highest"):
        logits, _ = network.apply(variables, card.preprocessing.scale(pixels), train=False)
    return logits / card.temperature


class JaxEngine:
    def __init__(self, path: Path) -> None:
        self.folder = model_folder.find_model(path)
        self.card, variables = model_folder.load_model(self.folder)
        if self.card.architecture not in ARCHITECTURES:
            raise InputError(
                f"{self.folder} is a {self.card.architecture!r}, which this release does not know. "
                "Upgrade msfd-jax."
            )
        on_cpu = jax.default_backend() == "cpu"
        most = cpu_batch_size(self.card.preprocessing.image_size**2)
        # Each size costs one compilation, when it is first used.
        self.batch_sizes: Sequence[int] = sorted({1, -(-most // 4), most}) if on_cpu else (1, 128)
        self.variables = jax.device_put(variables)
        self._lock, self._compiled = threading.Lock(), functools.cache(self._compile)
        logits = functools.partial(calibrated_logits, self.card, tuned=on_cpu)
        self._forward = jax.jit(
            lambda variables, pixels: jax.nn.softmax(logits(variables, pixels)),
        )
        with model_folder.refusing_damage(self.folder):  # a card that does not describe these weights
            self._forward.eval_shape(
                self.variables, jax.ShapeDtypeStruct((1, *self.card.input_shape), np.float32)
            )

    def _compile(self, shape: tuple[int, ...], dtype: np.dtype) -> jax.stages.Compiled:
        return self._forward.lower(self.variables, jax.ShapeDtypeStruct(shape, dtype)).compile()

    def run(self, pixels: np.ndarray) -> np.ndarray:
        with self._lock:  # or every thread would compile
            forward = self._compiled(pixels.shape, pixels.dtype)
        return np.asarray(forward(self.variables, pixels))

    def trained_on(self, hashes: Sequence[str]) -> np.ndarray:
        known = model_folder.load_training_hashes(self.folder)
        return np.array([pixel_hash in known for pixel_hash in hashes], bool)

    def cost(self) -> dict[str, int]:
        network = build_network(self.card.architecture, len(self.card.class_names))
        operations = count_operations(network, *self.card.input_shape[1:])
        return {"parameters": count_parameters(self.variables), "operations": operations}
