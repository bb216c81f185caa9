"""After training: calibrates each network, scores it once, and writes the models and the report."""

from typing import Any

import numpy as np
import scipy.special

from msfd_jax.analysis.calibration import fit_temperature
from msfd_jax.analysis.results import write_results
from msfd_jax.inference.model_folder import ModelCard, save_model
from msfd_jax.inference.value_check import sample_colours
from msfd_jax.models.cost import count_operations, count_parameters
from msfd_jax.training import devices, run_folder
from msfd_jax.training.scoring import compute_logits
from msfd_jax.training.session import Session


def finish(session: Session) -> None:
    config, workdir, dataset, method = session.config, session.workdir, session.dataset, session.method
    preprocessing, split = dataset.preprocessing, config.eval.split
    folders = {"teacher": "teacher", method.shipped: "model"}
    probabilities: dict[str, np.ndarray] = {}
    facts: dict[str, dict[str, Any]] = {}
    sources = {name: phase.inputs for phase in method.phases for name in phase.trained.values()}
    for name, network in session.networks.items():
        variables, architecture = session.variables[name], method.networks[name].name
        placed, inputs = (
            devices.replicate(variables, session.mesh),
            session.inputs(sources.get(name, "pixels")),
        )
        logits = {
            part: compute_logits(network, placed, examples, inputs.scale, session.mesh)
            for part, examples in (("val", inputs.val), ("test", inputs.test))
            if len(examples)
        }
        temperature = fit_temperature(logits["val"], dataset.val.labels) if "val" in logits else 1.0
        probabilities[name] = scipy.special.softmax(logits[split] / temperature, axis=1)
        facts[name] = {
            "architecture": architecture,
            "parameters": count_parameters(variables),
            "operations": count_operations(network, preprocessing.image_size, len(preprocessing.bands)),
        }
        if name in folders and devices.is_leader():
            colours = sample_colours(dataset.train)
            card = ModelCard(
                architecture, dataset.class_names, preprocessing, dataset.footprint, temperature, colours
            )
            save_model(workdir / folders[name], card, variables, session.training_hashes)
    if members := method.ensemble:
        probabilities["ensemble"] = np.mean([probabilities[name] for name in members], axis=0)
        facts["ensemble"] = {
            key: sum(facts[name][key] for name in members) for key in ("parameters", "operations")
        }
    if config.method == "two_stage":
        from msfd_jax.training.baselines import score_baselines

        probabilities |= score_baselines(session, split)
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
            history=session.history,
            summary=dataset.summary,
            config=run_folder.as_json(config),
            extra={"seconds": session.seconds, "devices": session.mesh.size},
        )
