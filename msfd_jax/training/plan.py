"""What is known of a run before it trains: whether its networks fit together, its epochs, and its cost."""

import math

import jax
from ml_collections import ConfigDict

from msfd_jax import losses
from msfd_jax.config import checked
from msfd_jax.data.batches import Epoch
from msfd_jax.data.dataset import Dataset
from msfd_jax.errors import InputError
from msfd_jax.models.cost import count_operations
from msfd_jax.models.networks import BACKBONES, RESNETS, build_network, trace_shapes
from msfd_jax.training import devices
from msfd_jax.training.methods import Method

# What `train.images=0` stands for. Methods with several networks see fewer, to take about as long.
IMAGES_ALONE, IMAGES_TAUGHT, IMAGES_TWO_STAGE = 90_000, 30_000, 40_000
FEWEST_EPOCHS, MOST_EPOCHS = 5, 60


def check_networks(config: ConfigDict) -> None:
    for role in ("student", "teacher"):
        allowed = RESNETS if (config.method, role) == ("two_stage", "student") else BACKBONES
        if config[role].name not in allowed:
            raise InputError(
                f"{role}.name is {config[role].name!r}, and must be one of {', '.join(allowed)}."
            )
    if config.method != "msfd" or config.loss.function:
        return
    # Whether two stages can be compared does not depend on the images, so any will do.
    student, teacher = (
        trace_shapes(build_network(choice.name, 2), 32, 3)[0][1]
        for choice in (config.student, config.teacher)
    )
    for s, t in config.loss.pairs:
        try:
            jax.eval_shape(losses.stage_distance, student[s - 1], teacher[t - 1])
        except ValueError:
            raise InputError(
                f"loss.pairs has ({s},{t}), but the student's stage {s} and the teacher's stage {t} "
                "share neither their size nor their channels. Stages of the same number always pair."
            ) from None


def _epoch(config: ConfigDict, dataset: Dataset) -> Epoch:
    unlabeled = 0 if config.method == "two_stage" else sum(map(len, dataset.unlabeled))
    return Epoch(config.train.batch_size, len(dataset.train), unlabeled)


def settled(config: ConfigDict, dataset: Dataset) -> ConfigDict:
    """A copy of `config`, with what the data and the hardware decide."""
    config = checked(config)
    config.train.precision = devices.choose_precision(config.train.precision)
    alone = IMAGES_TAUGHT if dataset.unlabeled else IMAGES_ALONE  # as many steps as with a teacher
    usual = {"student": alone, "two_stage": IMAGES_TWO_STAGE}.get(config.method, IMAGES_TAUGHT)
    epoch = _epoch(config, dataset)
    images = epoch.steps * epoch.batch_size
    if config.train.images:
        fitting = max(round(config.train.images / images), 1)
    else:
        fitting = max(round(usual / images), math.ceil(FEWEST_EPOCHS * epoch.labeled / images))
    fitting = min(fitting, MOST_EPOCHS)
    config.train.epochs = config.train.epochs or fitting
    return config


def epoch_costs(config: ConfigDict, method: Method, dataset: Dataset) -> dict[str, float]:
    """The multiply-adds of an epoch of each phase. A backward pass costs two forward ones."""
    size, bands = dataset.preprocessing.image_size, len(dataset.preprocessing.bands)
    images = config.train.batch_size * _epoch(config, dataset).steps
    forward = {
        name: count_operations(build_network(choice.name, 2), size, bands)
        for name, choice in method.networks.items()
    }
    return {
        phase.name: images
        * sum(forward[name] for name in [*phase.trained.values()] * 3 + [*phase.frozen.values()])
        for phase in method.phases
    }
