"""After training: calibrates each network, scores it once, and writes the models and the report."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
import scipy.special
from jax.sharding import Mesh
from ml_collections import ConfigDict

from msfd_jax.analysis.calibration import fit_temperature
from msfd_jax.analysis.results import write_results
from msfd_jax.data.dataset import Dataset
from msfd_jax.inference.model_folder import ModelCard, save_model
from msfd_jax.inference.value_check import sample_colours
from msfd_jax.models.cost import count_operations, count_parameters
from msfd_jax.models.networks import Variables
from msfd_jax.training import devices
from msfd_jax.training.methods import Method
from msfd_jax.training.scoring import compute_logits


def finish(
    config: ConfigDict,
    workdir: Path,
    dataset: Dataset,
    mesh: Mesh,
    method: Method,
    networks: Mapping[str, nn.Module],
    variables: Mapping[str, Variables],
    training_hashes: Iterable[str],
    history: Sequence[Mapping[str, Any]],
    seconds: float,
) -> None:
    started, preprocessing, split = time.monotonic(), dataset.preprocessing, config.eval.split
    folders = {"teacher": "teacher", method.shipped: "model"}
    probabilities: dict[str, np.ndarray] = {}
    facts: dict[str, dict[str, Any]] = {}
    for name, network in networks.items():
        placed = devices.replicate(variables[name], mesh)
        logits = {
            part: compute_logits(network, placed, examples, preprocessing, mesh)
            for part, examples in (("val", dataset.val), ("test", dataset.test))
            if len(examples)
        }
        temperature = fit_temperature(logits["val"], dataset.val.labels) if "val" in logits else 1.0
        probabilities[name] = scipy.special.softmax(logits[split] / temperature, axis=1)
        architecture = method.networks[name].name
        facts[name] = {
            "architecture": architecture,
            "parameters": count_parameters(variables[name]),
            "operations": count_operations(network, preprocessing.image_size, len(preprocessing.bands)),
        }
        if name in folders and devices.is_leader():
            card = ModelCard(
                architecture,
                dataset.class_names,
                preprocessing,
                dataset.footprint,
                temperature,
                sample_colours(dataset.train),
            )
            save_model(workdir / folders[name], card, variables[name], training_hashes)
    if members := method.ensemble:
        probabilities["ensemble"] = np.mean([probabilities[name] for name in members], axis=0)
        facts["ensemble"] = {
            key: sum(facts[name][key] for name in members) for key in ("parameters", "operations")
        }
    if devices.is_leader():
        write_results(
            workdir,
            title=workdir.resolve().name,
            split=split,
            class_names=dataset.class_names,
            examples=getattr(dataset, split),
            preprocessing=preprocessing,
            probabilities=probabilities,
            shipped=method.shipped,
            networks=facts,
            history=history,
            summary=dataset.summary,
            config=config.to_dict(),
            extra={"seconds": seconds + time.monotonic() - started, "devices": mesh.size},
        )
