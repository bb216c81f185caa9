"""A trained model, ready to classify arrays and files."""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from msfd_jax.data.images import read_image
from msfd_jax.errors import InputError
from msfd_jax.inference.model_folder import ModelCard
from msfd_jax.inference.prefetch import prefetched
from msfd_jax.inference.value_check import ValueCheck

log = logging.getLogger(__name__)

type Image = np.ndarray | str | os.PathLike[str]
_SCENE_CHIPS = 4  # A TIFF of this many chips a side is more likely a scene than a finer chip.


class Engine(Protocol):
    """What runs a network: JAX or ONNX Runtime."""

    card: ModelCard

    batch_sizes: Sequence[int]
    """The sizes that `run` is given, in rising order."""

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """Probabilities for one batch of prepared raw pixels. Several threads may call it at once."""

    def trained_on(self, hashes: Sequence[str]) -> np.ndarray:
        """Whether each `pixel_hash` is that of a training image."""

    def cost(self) -> dict[str, int]:
        """The network's "parameters", and its "operations": multiply-adds for one image."""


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
                f"The array has shape {images.shape}, and predict takes (images, height, width, bands). "
                "Put a single image in a list."
            )
        rows = (probabilities for _, probabilities in self.predict_each(images))
        return np.fromiter(rows, np.dtype((np.float32, len(self.class_names))))

    def predict_each(
        self, images: Iterable[Image], unreadable: Callable[[str], None] | None = None
    ) -> Iterator[tuple[Image, np.ndarray]]:
        """Each image with its probabilities, in order and in bounded memory.

        A file that the model cannot take is an error or, given `unreadable`, is reported there and skipped.
        """
        footprint = self.card.footprint
        scenes: list[str] = []

        def load(numbered: tuple[int, Image]) -> np.ndarray | None:
            index, image = numbered
            if not isinstance(image, str | os.PathLike):
                return self.card.preprocessing.prepare(np.asarray(image), f"Image {index}")
            try:
                pixels = read_image(Path(image))
                prepared = self.card.preprocessing.prepare(pixels, str(image))
            except InputError as error:
                if unreadable is None:
                    raise
                unreadable(str(error))
                return None
            chips = min(pixels.shape[0] / footprint.height, pixels.shape[1] / footprint.width)
            if not scenes and chips >= _SCENE_CHIPS and Path(image).suffix.lower() in (".tif", ".tiff"):
                scenes.append(f"{image} is {pixels.shape[1]}×{pixels.shape[0]} pixels")
            return prepared

        yield from ((image, row) for (_, image), row in self.stream(load, enumerate(images)))
        if scenes:
            log.warning(
                "%s, and the training images were %d×%d. It is shrunk, and gets one class. To classify a "
                "scene piece by piece, use msfd map.", scenes[0], footprint.width, footprint.height,
            )  # fmt: skip

    def stream[Item](
        self,
        load: Callable[[Item], np.ndarray | None],
        items: Iterable[Item],
        warned: Callable[[str], None] = lambda _: None,
    ) -> Iterator[tuple[Item, np.ndarray]]:
        """Each item with its probabilities. `load` gives an item's prepared pixels, or None to skip it.

        Each thread loads and classifies batches of its own, so that no core waits for another. A warning
        about the pixels' values is logged at the end, and given to `warned`.
        """

        def classify(batch: Iterable[Item]) -> list[tuple[Item, np.ndarray, np.ndarray]]:
            loaded = [(item, pixels) for item in batch if (pixels := load(item)) is not None]
            rows = self.predict_prepared(np.array([pixels for _, pixels in loaded]))
            return [(*pair, row) for pair, row in zip(loaded, rows, strict=True)]

        check = ValueCheck(self.card)
        for batch in prefetched(classify, itertools.batched(items, self.batch_size)):
            for item, pixels, probabilities in batch:
                check.add(pixels[None])
                yield item, probabilities
        if warning := check.warn():
            warned(warning)

    def predict_prepared(self, pixels: np.ndarray) -> np.ndarray:
        """Probabilities for any number of images that have been through `card.preprocessing.prepare`."""
        if not (count := len(pixels)):
            return np.empty((0, len(self.class_names)), np.float32)
        if count > self.batch_size:
            batches = np.split(pixels, range(self.batch_size, count, self.batch_size))
            return np.concatenate(list(prefetched(self.predict_prepared, batches)))
        size = next(size for size in self.engine.batch_sizes if size >= count)
        probabilities = self.engine.run(np.pad(pixels, [(0, size - count), (0, 0), (0, 0), (0, 0)]))[:count]
        if np.isnan(probabilities).any():
            raise InputError(
                "The model's output is not a number. Check the images for extreme values, such as a nodata "
                "value that their files do not declare."
            )
        return probabilities
