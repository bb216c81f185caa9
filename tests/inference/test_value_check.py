import dataclasses

import numpy as np

from msfd_jax import Classifier
from msfd_jax.data.dataset import load_dataset
from msfd_jax.data.preprocessing import Footprint, Preprocessing
from msfd_jax.inference.model_folder import ModelCard
from msfd_jax.inference.value_check import ValueCheck, balanced_sample, sample_colours


def warning(card, pixels):
    check = ValueCheck(card)
    check.add(pixels)
    return check.warn()


def every(examples):
    return examples.pixels(np.arange(len(examples)))


def test_single_images_and_single_classes_pass(run):
    pixels, labels = every(run.dataset.test), run.dataset.test.labels
    groups = [
        *pixels[:, None],
        *(pixels[labels == label].repeat(3, axis=0) for label in range(3)),
        pixels[:0],
    ]
    for card in (run.card, dataclasses.replace(run.card, colours=())):
        assert not any(warning(card, group) for group in groups)


def test_predict_warns_of_bgr(run, exported, caplog):
    Classifier.load(exported).predict(every(run.dataset.test)[..., ::-1])
    assert "Band 1 looks like the training images' band 3" in caplog.text


def test_an_offset_names_the_sources_band():
    mean, deviation = (1100.0, 2300.0), (330.0, 1100.0)  # Sentinel-2's blue and near-infrared
    settings = Preprocessing(8, (2, 8), 13, "float32", mean, deviation, mean, deviation)
    rng = np.random.default_rng(0)
    colours = np.hstack([rng.normal(mean, np.multiply(deviation, 0.9), (256, 2)), np.ones((256, 2))])
    card = ModelCard("tiny", tuple("abcdefghij"), settings, Footprint(8, 8, 10), 1, colours.tolist())
    pixels = np.tile(np.float32(mean), (1000, 8, 8, 1))
    pixels[::2, :4], pixels[1] = np.nan, np.nan
    assert warning(card, pixels) is None
    assert warning(card, pixels + 1000).startswith(
        "Band 2 averages 2100 here and 1100 in the training images,"
    )


def test_a_sample_shares_its_places_among_the_classes():
    assert balanced_sample(np.array([0] * 90 + [1] * 2), 6).tolist() == [0, 30, 60, 90, 91]


def test_on_real_imagery(real_data):
    dataset = load_dataset(str(real_data / "siri_whu"), image_size=64)
    card = ModelCard(
        "tiny",
        dataset.class_names,
        dataset.preprocessing,
        dataset.footprint,
        1,
        sample_colours(dataset.train),
    )
    pixels, labels = every(dataset.test), dataset.test.labels
    assert not any(
        warning(card, group) for group in [*pixels[:, None], *(pixels[labels == c] for c in range(12))]
    )
    assert "BGR" in warning(card, pixels[..., ::-1])
