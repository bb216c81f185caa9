import dataclasses

import jax
import numpy as np
import pytest
from PIL import Image

from msfd_jax import files
from msfd_jax.data.dataset import load_dataset
from msfd_jax.inference.export import export
from msfd_jax.inference.model_folder import ModelCard, save_model
from msfd_jax.inference.value_check import sample_colours
from msfd_jax.models.networks import build_network, random_variables

COLOURS = {"=1+1": (150, 110, 70), "forest": (70, 130, 50), "河流": (90, 100, 110)}


@dataclasses.dataclass
class Run:
    folder: object
    source: object
    dataset: object
    card: ModelCard
    variables: dict


@pytest.fixture(scope="session")
def reference():
    """Probabilities from the plain network and NumPy, by way of none of the inference code."""

    def probabilities(card, variables, pixels):
        settings, network = card.preprocessing, build_network(card.architecture, len(card.class_names))
        scaled = np.nan_to_num((pixels.astype(np.float64) - settings.offset) / settings.divisor)
        with jax.default_matmul_precision("highest"):
            logits = np.array(jax.jit(network.apply)(variables, scaled.astype(np.float32))[0], np.float64)
        odds = np.exp((logits - logits.max(axis=1, keepdims=True)) / card.temperature)
        return odds / odds.sum(axis=1, keepdims=True)

    return probabilities


@pytest.fixture(scope="session")
def varied_variables():
    """Random variables whose BatchNorms are not neutral, so that a wrong folding shows."""

    def draw(architecture, classes, bands):
        rng = np.random.default_rng(0)

        def vary(path, leaf):
            shift = 0 if path[-1].key == "kernel" else rng.uniform(-0.3, 0.3, leaf.shape)
            return (leaf + shift).astype(np.float32)

        return jax.tree.map_with_path(vary, random_variables(build_network(architecture, classes), bands, 0))

    return draw


@pytest.fixture(scope="session")
def run(tmp_path_factory, varied_variables):
    """A run folder on 3 classes of 40 images, split 24, 8 and 8, whose model tells them apart."""
    root, rng = tmp_path_factory.mktemp("deploy"), np.random.default_rng(0)
    source, folder = root / "images", root / "run"
    for name, colour in COLOURS.items():
        (source / name).mkdir(parents=True)
        for number in range(40):
            pixels = rng.normal(colour, 3) * rng.uniform(0.9, 1.1) + rng.normal(0, 10, (40, 40, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(source / name / f"{number:02}.png")
    dataset = load_dataset(str(source), validation=0.25, image_size=32)
    train, variables = dataset.train, varied_variables("tiny", 3, 3)
    scaled = dataset.preprocessing.scale(train.pixels(np.arange(len(train))))
    features = np.asarray(jax.jit(build_network("tiny", 3).apply)(variables, scaled)[1][-1]).mean((1, 2))
    centred = features - features.mean(0)
    ridge = centred.T @ centred + np.square(centred).sum() / 100 * np.eye(centred.shape[1])
    kernel = np.linalg.solve(ridge, centred.T @ (6 * np.eye(3)[train.labels])).astype(np.float32)
    variables["params"]["head"] = {"kernel": kernel, "bias": -features.mean(0) @ kernel}
    card = ModelCard(
        "tiny", dataset.class_names, dataset.preprocessing, dataset.footprint, 1.5, sample_colours(train)
    )
    save_model(folder / "model", card, variables, train.hashes)
    files.write_csv(folder / "splits.csv", ("path", "split"), dataset.assignments)
    files.write_json(
        folder / "config.json", {"format_version": 1, "config": {"data": {"source": str(source)}}}
    )
    return Run(folder, source, dataset, card, variables)


@pytest.fixture(scope="session")
def exported(run):
    export(run.folder, path := run.folder.parent / "student.onnx")
    return path
