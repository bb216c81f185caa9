"""Running an exported file in ONNX Runtime, and the metadata that such a file carries."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from msfd_jax.data.preprocessing import RESIZE_RULE
from msfd_jax.errors import InputError
from msfd_jax.inference.model_folder import ModelCard, refusing_damage

INPUT, OUTPUT = "pixels", "probabilities"
# Whole hashes would outweigh a small model. With 48 bits, two sets of 100,000 images share one by chance
# once in 28,000 times.
_HASH_DIGITS = 12
_BATCH = 4


def metadata(card: ModelCard, cost: dict[str, int], training_hashes: Iterable[str]) -> dict[str, str]:
    """One JSON value for each field of the card, and what a device's programmer needs beside them."""
    content = card.to_dict() | {
        "bands": card.preprocessing.bands,
        "cost": cost,
        "resize_rule": RESIZE_RULE,
        "training_hashes": sorted({pixel_hash[:_HASH_DIGITS] for pixel_hash in training_hashes}),
    }
    return {key: json.dumps(value, separators=(",", ":")) for key, value in content.items()}


def _session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    # Idle threads that spin would take the cores from those that decode images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxEngine:
    def __init__(self, path: Path, threads: int = 0) -> None:
        """`threads` of 0 uses every core."""
        if not path.is_file():
            raise InputError(f"{path} does not exist. Make it with msfd export.")
        self._model = path.read_bytes()
        with refusing_damage(path):
            self._session = _session(self._model, threads)
            stored = self._session.get_modelmeta().custom_metadata_map
            if "format_version" not in stored:
                raise InputError(f"{path} has no model card in its metadata. Make it with msfd export.")
            # Other tools add metadata of their own, which need not be JSON.
            keys = ["format_version", *(field.name for field in dataclasses.fields(ModelCard))]
            self.card = ModelCard.from_dict(
                {key: json.loads(stored[key]) for key in keys if key in stored}, path
            )
            self._hashes = frozenset(json.loads(stored["training_hashes"]))
            self._cost = {key: int(count) for key, count in json.loads(stored["cost"]).items()}
        batch = self._session.get_inputs()[0].shape[0]
        self.batch_sizes: Sequence[int] = (batch,) if isinstance(batch, int) else range(1, _BATCH + 1)

    @functools.cached_property
    def _serial_session(self) -> onnxruntime.InferenceSession:
        return _session(self._model, 1)

    def run(self, pixels: np.ndarray) -> np.ndarray:
        # Full batches come many at a time, and are fastest on a core each. A few images use every core.
        many = len(self.batch_sizes) > 1 and len(pixels) == _BATCH
        return (self._serial_session if many else self._session).run([OUTPUT], {INPUT: pixels})[0]

    def trained_on(self, hashes: Sequence[str]) -> np.ndarray:
        return np.array([pixel_hash[:_HASH_DIGITS] in self._hashes for pixel_hash in hashes], bool)

    def cost(self) -> dict[str, int]:
        return self._cost
