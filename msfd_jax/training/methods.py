"""Each method as a short list of phases: which networks learn, which only teach, and from what loss."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict

from msfd_jax import losses
from msfd_jax.data.augment import Targets
from msfd_jax.models.layers import Outputs
from msfd_jax.training import optimizers, user_loss


class Weights(NamedTuple):
    """The numbers of `config.loss`. A step takes them as arguments, so that a sweep compiles it once."""

    alpha: ArrayLike
    beta: ArrayLike
    gamma: ArrayLike
    temperature: ArrayLike


type Source = Literal["pixels", "features", "thumbnails"]
"""What a phase learns from. On features, only what follows a two-stage network's backbone trains."""
type Roles = Mapping[str, Outputs]
type LossAndTerms = tuple[Float[Array, ""], dict[str, Float[Array, ""]]]
type Loss = Callable[[Roles, Targets, Weights], LossAndTerms]
"""From each role's logits and stages to the batch's loss and its named terms."""


@dataclasses.dataclass(frozen=True)
class Phase:
    """`trained` and `frozen` give the network that plays each role, "teacher" or "student"."""

    name: str
    loss: Loss
    trained: Mapping[str, str]
    frozen: Mapping[str, str] = dataclasses.field(default_factory=dict)
    optimizer: optimizers.Builder = optimizers.adamw
    inputs: Source = "pixels"


@dataclasses.dataclass(frozen=True)
class Method:
    networks: Mapping[str, ConfigDict]
    """Each network's name in the results, and its part of the config."""
    phases: tuple[Phase, ...]
    shipped: str = "student"
    ensemble: tuple[str, ...] = ()
    """Networks whose mean probabilities are scored too."""


def _alone(role: str, outputs: Roles, targets: Targets, _: Weights) -> LossAndTerms:
    loss = losses.cross_entropy(outputs[role][0], targets).mean()
    return loss, {role: loss}


def _joint(loss: ConfigDict, outputs: Roles, targets: Targets, weights: Weights) -> LossAndTerms:
    (student, student_stages), (teacher, teacher_stages) = outputs["student"], outputs["teacher"]
    stages = [(student_stages[s - 1], teacher_stages[t - 1]) for s, t in loss.pairs]
    return losses.msfd_loss(
        student, teacher, targets, stages, teacher_gradient=loss.teacher_gradient, **weights._asdict()
    )


def _taught(outputs: Roles, targets: Targets, weights: Weights) -> LossAndTerms:
    student, teacher = outputs["student"][0], outputs["teacher"][0]
    return losses.hinton_loss(
        student, teacher, targets, beta=weights.beta, gamma=weights.gamma, temperature=weights.temperature
    )


def build_method(config: ConfigDict, teacher_is_trained: bool = False) -> Method:
    """`teacher_is_trained` says that the teacher's weights already know this set's classes."""

    def alone(role: str, network: str) -> Phase:
        return Phase(network, functools.partial(_alone, role), {role: network})

    def distilling(built_in: Loss) -> Loss:
        return functools.partial(user_loss.apply, config.loss.function) if config.loss.function else built_in

    def taught(student: str, teacher: str) -> Phase:
        return Phase(student, distilling(_taught), {"student": student}, {"teacher": teacher})

    both = {"student": config.student, "teacher": config.teacher}
    match config.method:
        case "msfd":
            loss = distilling(functools.partial(_joint, config.loss))
            return Method(both, (Phase("joint", loss, {role: role for role in both}),))
        case "hinton":
            first = () if teacher_is_trained else (alone("teacher", "teacher"),)
            return Method(both, (*first, taught("student", "teacher")))
        case "born_again":
            line = ("generation1", "generation2", "student")
            phases = (alone("student", line[0]), taught(line[1], line[0]), taught(line[2], line[1]))
            return Method(dict.fromkeys(line, config.student), phases, ensemble=line)
        case "two_stage":
            networks = {
                "student": ConfigDict({**config.student, "name": f"two_stage_{config.student.name}"}),
                "cnn_on_pixels": ConfigDict({"name": "pixel_cnn", "weights": ""}),
            }
            sgd = functools.partial(dataclasses.replace, optimizer=optimizers.sgd_with_max_norm)
            head = sgd(alone("student", "student"), inputs="features")
            return Method(networks, (head, sgd(alone("student", "cnn_on_pixels"), inputs="thumbnails")))
        case role:
            return Method({role: both[role]}, (alone(role, role),), shipped=role)
