"""A trained model, ready to classify arrays and files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from msfd_jax.data.images import read_image
from msfd_jax.errors import InputError
from msfd_jax.inference.batches import prefetched
from msfd_jax.inference.model_folder import ModelCard
from msfd_jax.inference.value_check import ValueCheck

Image = np.ndarray | str | os.PathLike[str]


class Engine(Protocol):
    """What runs a network: JAX or ONNX Runtime."""

    card: ModelCard

    batch_sizes: Sequence[int]
    """The sizes that `run` is given, in rising order."""

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """Probabilities for one batch of prepared raw pixels."""

    def trained_on(self, hashes: Sequence[str]) -> np.ndarray:
        """Whether each `pixel_hash` is that of a training image."""


class Classifier:
    """Gives calibrated class probabilities for raw images of any size.

    >>> classifier = Classifier.load("runs/siri")
    >>> classifier.class_names[classifier.predict(["harbour.jpg"])[0].argmax()]
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.card = engine.card
        self.class_names = engine.card.class_names
        self.batch_size = engine.batch_sizes[-1]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Classifier":
        """Loads a run folder, its `model/` folder, or an exported `.onnx` file, which needs no JAX."""
        path = Path(path)
        if path.suffix.lower() == ".onnx" and not path.is_dir():
            from msfd_jax.inference.onnx_engine import OnnxEngine

            return cls(OnnxEngine(path))
        from msfd_jax.inference.jax_engine import JaxEngine

        return cls(JaxEngine(path))

    def predict(self, images: np.ndarray | Image | Iterable[Image]) -> np.ndarray:
        """Probabilities, (N, classes), for an NHWC array, or for paths or HWC arrays of any sizes.

        Pixels are raw: of the type, and with the bands, of the training images.
        """
        if isinstance(images, str | os.PathLike):
            images = [images]
        elif isinstance(images, np.ndarray) and images.dtype.kind in "biuf" and images.ndim != 4:
            raise InputError(
                f"the array has shape {images.shape}, and predict takes (images, height, width, bands). "
                "Put a single image in a list."
            )
        check = ValueCheck(self.card)

        def classify(batch: list[np.ndarray]) -> np.ndarray:
            pixels = np.stack(batch)
            check.add(pixels)
            return self.predict_prepared(pixels)

        probabilities = self._joined(
            map(classify, prefetched(self._prepare, enumerate(images), self.batch_size))
        )
        check.warn()
        return probabilities

    def predict_prepared(self, pixels: np.ndarray) -> np.ndarray:
        """Probabilities for any number of images that have been through `card.preprocessing.prepare`."""
        starts = range(0, len(pixels), self.batch_size)
        return self._joined(self._run(pixels[start : start + self.batch_size]) for start in starts)

    def _prepare(self, numbered: tuple[int, Image]) -> np.ndarray:
        index, image = numbered
        if isinstance(image, str | os.PathLike):
            return self.card.preprocessing.prepare(read_image(Path(image)), str(image))
        if (image := np.asarray(image)).ndim != 3 or not image.size:
            raise InputError(f"image {index} has shape {image.shape}. Give (height, width, bands).")
        return self.card.preprocessing.prepare(image, f"image {index}")

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        count = len(pixels)
        size = next(size for size in self.engine.batch_sizes if size >= count)
        if size > count:
            pixels = np.pad(pixels, [(0, size - count), (0, 0), (0, 0), (0, 0)])
        return self.engine.run(pixels)[:count]

    def _joined(self, parts: Iterator[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty((0, len(self.class_names)), np.float32), *parts])
