import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msfd_jax import Classifier, Study, load_config, train
from msfd_jax.config import checked, make_config
from msfd_jax.data.batches import Epoch
from msfd_jax.data.dataset import load_dataset
from msfd_jax.inference.model_folder import load_model, load_training_hashes, save_model
from msfd_jax.models.networks import stage_of
from msfd_jax.training import optimizers, plan, starting_point
from msfd_jax.training.inputs import Pooled, from_pixels
from tests.runs import history, small, tinted_folders, weights


def test_frozen_stages_keep_their_weights_and_statistics_and_the_rest_learn(unbroken, tints, tmp_path):
    start = {"method": "student", "student.weights": unbroken(), "train.frozen_stages": 2}
    results = train(small(tints, start), tmp_path)
    before, after = weights(unbroken()), weights(tmp_path)
    kept = {key for key in before if np.array_equal(before[key], after[key])}
    assert kept == {key for key in before if any(name in key for name in ("stem", "stage1", "stage2"))}
    assert results["test"]["student"]["accuracy"] == history(tmp_path)[-1]["val_accuracy/student"] == 1


def test_nothing_is_frozen_for_an_input_that_the_weights_were_not_made_for(unbroken, tmp_path):
    def frozen(weights, scaling="standard"):
        config = make_config({"student.name": "tiny", "student.weights": weights, "data.scaling": scaling})
        return starting_point.frozen_layers(config, config.student, variables)

    card, variables = load_model(unbroken() / "model")
    four = dataclasses.replace(card.preprocessing, bands=(1, 2, 3, 4))
    save_model(tmp_path / "four", dataclasses.replace(card, preprocessing=four, colours=()), variables, set())
    assert "stem" in frozen(unbroken())
    assert not frozen(unbroken(), "unit") and not frozen(tmp_path / "four")


def test_light_is_as_strong_under_either_scaling(tints):
    changes = []
    for scaling in ("standard", "unit"):
        config = small(tints, {"data.scaling": scaling})
        dataset = load_dataset(**config.data)
        grey = np.broadcast_to(np.float32(dataset.preprocessing.mean), (8, 16, 16, 3))
        seen = from_pixels(config, dataset).view(jax.random.key(0), grey) - dataset.preprocessing.scale(grey)
        changes.append(np.mean(seen * np.array(dataset.preprocessing.divisor), axis=(1, 2, 3)))
    assert abs(changes[0]).max() > 5
    np.testing.assert_allclose(*changes, atol=0.01)


def test_a_studys_variants_take_the_method_and_epochs_that_they_seem_to(tmp_path):
    study = Study({"alone": {"method": "student"}, "msfd": {}}, load_config("siri").to_dict(), repeats=1)
    dataset = types.SimpleNamespace(train=range(3200), unlabeled=[])
    configs = [plan.settled(study.config(run, tmp_path, {}), dataset) for run in study.runs()]
    assert [(config.method, config.train.epochs) for config in configs] == [("student", 9), ("msfd", 9)]


def test_random_weights_are_never_frozen(unbroken, tints, tmp_path):
    train(small(tints, {"method": "teacher", "train.frozen_stages": 4}), tmp_path)
    np.testing.assert_equal(weights(tmp_path), weights(unbroken("teacher")))


@pytest.mark.parametrize(
    ("changes", "method"),
    [
        ({}, "student"),
        ({"student.name": "mobilenetv2", "loss.label_smoothing": 0}, "student"),
        ({"data.unlabeled": "scenes"}, "msfd"),
        ({"data.labeled_share": 0.5}, "msfd"),
        ({"teacher.name": "resnet34"}, "msfd"),
        ({"loss.gamma": 2}, "msfd"),
        ({"loss.gamma": 2, "method": "hinton"}, "hinton"),
    ],
)
def test_a_teacher_joins_when_a_setting_needs_one(changes, method):
    assert checked(load_config("siri", changes)).method == method


@pytest.mark.parametrize(
    ("name", "changes", "labeled", "unlabeled", "epochs"),
    [
        ("siri", {}, 3200, 0, 28),  # 90,000 / 3,200
        ("siri", {}, 320, 0, 60),
        ("siri", {}, 64_000, 0, 5),
        ("siri", {"method": "msfd"}, 3200, 0, 9),  # 30,000 / 3,200
        ("siri", {"method": "student"}, 1600, 1600, 9),
        ("siri", {"method": "msfd"}, 1600, 1600, 9),
        ("siri:fast", {}, 1440, 0, 7),  # 10,000 / 1,440
        ("siri:fast", {}, 64_000, 0, 1),
    ],
)
def test_epochs_follow_from_the_images_to_show(name, changes, labeled, unlabeled, epochs):
    dataset = types.SimpleNamespace(train=range(labeled), unlabeled=[range(unlabeled)] * bool(unlabeled))
    assert plan.settled(load_config(name, changes), dataset).train.epochs == epochs


def test_only_a_pretrained_networks_head_learns_faster():
    config = make_config({"teacher.weights": "", "train.head_factor": 3, "train.learning_rate": 0.01})
    params = {role: {"stem": {"bias": 0.0}, "head": {"bias": 0.0}} for role in ("student", "teacher")}
    params = jax.tree.map(jnp.asarray, params)
    optimizer = optimizers.adamw(config, lambda rate: rate)
    updates, _ = optimizer.update(jax.tree.map(jnp.ones_like, params), optimizer.init(params), params)
    # Adam's first step is as long as its rate. The leaves come in alphabetical order.
    np.testing.assert_allclose(jax.tree.leaves(updates), [-0.03, -0.01, -0.01, -0.01], rtol=1e-4)


def test_mobilenets_groups_lie_in_the_stage_of_their_resolution():
    assert [stage_of(f"group{group}_block1_project") for group in range(1, 8)] == [1, 1, 2, 3, 3, 4, 4]


@pytest.mark.parametrize(
    ("epoch", "rows", "steps"),
    [
        (Epoch(32, 100), 0, 4),
        (Epoch(32, 240, 80), 8, 10),
        (Epoch(32, 10, 1000), 20, 50),
        (Epoch(32, 310, 1), 1, 10),
        (Epoch(2, 3, 9), 1, 9),
    ],
)
def test_an_epoch_covers_both_kinds_of_image(epoch, rows, steps):
    assert (epoch.unlabeled_rows, epoch.steps) == (rows, steps)


def test_pooled_samples_come_in_the_order_asked_for():
    class Numbers(types.SimpleNamespace):
        def __len__(self):
            return len(self.labels)

        def pixels(self, indices):
            return self.labels[indices]

    first, *others = (Numbers(labels=np.array(x)) for x in ([0, 1], [2, 3, 4], [5]))
    pooled, order = Pooled(first, others), [5, 0, 3, 3, 1, 2]
    assert pooled.pixels(order).tolist() == order
    assert pooled.labels.tolist() == [0, 1, -1, -1, -1, -1]


@pytest.mark.parametrize("method", ["msfd", "hinton"])
def test_unlabeled_images_are_learned_from_without_their_folders_names(method, tints, tmp_path):
    more = tinted_folders(tmp_path / "more", (20, 20, 20), seed=1)
    images = [path for name in ("<b>", "=1+1", "河流") for path in sorted((more / name).iterdir())]
    for number, path in enumerate(images):
        images[number] = path.rename(more / "<b>" / f"mixed{number}.png")
    results = train(small(tints, {"method": method, "data.unlabeled": more}), tmp_path / "run")
    # 27 labelled images, and 60 others at 5 to a batch.
    assert history(tmp_path / "run")[0]["step"] == 12
    assert len(load_training_hashes(tmp_path / "run/model")) == 87
    assert results["test"]["student"]["accuracy"] == 1
    assert (
        Classifier.load(tmp_path / "run").predict(images).argmax(1).tolist()
        == np.repeat([0, 1, 2], 20).tolist()
    )
