"""Distillation losses, as pure functions of arrays. They compute in float32 whatever they are given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import chex
import jax
import jax.numpy as jnp
import optax

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, Int

    Logits = Float[Array, "*batch classes"]
    Labels = Int[Array, "*batch"] | Float[Array, "*batch classes"]
    Stage = Float[Array, "*batch height width channels"]
    LossAndTerms = tuple[Float[Array, ""], dict[str, Float[Array, ""]]]


def cross_entropy(logits: Logits, labels: Labels) -> Float[Array, "*batch"]:
    """Cross-entropy of each example with its class index, or with its target probabilities."""
    logits, labels = jnp.asarray(logits, jnp.float32), jnp.asarray(labels)
    if labels.ndim == logits.ndim:
        chex.assert_equal_shape([logits, labels])
        return optax.softmax_cross_entropy(logits, labels.astype(jnp.float32))
    chex.assert_shape(labels, logits.shape[:-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def softened_kl(
    student_logits: Logits, teacher_logits: Logits, temperature: ArrayLike = 1.0
) -> Float[Array, "*batch"]:
    """T² · KL(teacher ‖ student) between the softmaxes at temperature T. T² keeps the gradients' scale."""
    pair = [jnp.asarray(logits, jnp.float32) for logits in (student_logits, teacher_logits)]
    chex.assert_equal_shape(pair)
    student, teacher = (jax.nn.log_softmax(logits / temperature) for logits in pair)
    divergence = (jnp.exp(teacher) * (teacher - student)).sum(-1)
    # Rounding can leave nearly equal inputs just below zero.
    return temperature**2 * jnp.maximum(divergence, 0)


def stage_distance(student: Stage, teacher: Stage, temperature: ArrayLike = 1.0) -> Float[Array, "*batch"]:
    """`softened_kl` between two feature maps, over whichever dimension they share.

    Maps of equal height and width are averaged over channels and compared over positions: the spatial
    reading. Otherwise, maps of equal depth are averaged over positions and compared over channels.
    """
    pair = (student, teacher)
    if student.shape[:-1] == teacher.shape[:-1]:
        profiles = [jnp.mean(x, -1, jnp.float32).reshape(*x.shape[:-3], -1) for x in pair]
    elif student.shape[-1] == teacher.shape[-1]:
        profiles = [jnp.mean(x, (-3, -2), jnp.float32) for x in pair]
    else:
        raise ValueError(
            f"Stages of shapes {student.shape} and {teacher.shape} share neither size nor channels."
        )
    return softened_kl(profiles[0], profiles[1], temperature)


def msfd_loss(
    student_logits: Logits,
    teacher_logits: Logits,
    labels: Labels,
    stages: Sequence[tuple[Stage, Stage]] = (),
    *,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 1.0,
    gamma: ArrayLike = 1.0,
    temperature: ArrayLike = 1.0,
    teacher_gradient: bool = True,
) -> LossAndTerms:
    """Equation 3: α · CE(teacher) + β · CE(student) + γ · the mean distance between the two networks.

    The distances are that of the class probabilities, and one for each (student, teacher) pair of NHWC
    `stages`. Their gradient reaches both networks, as in the paper, unless `teacher_gradient` is false.

    Returns the batch mean and its unweighted terms: `teacher`, `student`, `classes`, `stage1`, `stage2`, ….
    """
    target = (lambda x: x) if teacher_gradient else jax.lax.stop_gradient
    distances = {"classes": softened_kl(student_logits, target(teacher_logits), temperature).mean()}
    for number, (student, teacher) in enumerate(stages, 1):
        distances[f"stage{number}"] = stage_distance(student, target(teacher), temperature).mean()
    teacher_term = cross_entropy(teacher_logits, labels).mean()
    student_term = cross_entropy(student_logits, labels).mean()
    loss = alpha * teacher_term + beta * student_term + gamma * sum(distances.values()) / len(distances)
    return loss, {"teacher": teacher_term, "student": student_term, **distances}


def hinton_loss(
    student_logits: Logits,
    teacher_logits: Logits,
    labels: Labels,
    *,
    beta: ArrayLike = 1.0,
    gamma: ArrayLike = 1.0,
    temperature: ArrayLike = 1.0,
) -> LossAndTerms:
    """β · CE(student) + γ · `softened_kl` to a teacher that gets no gradient (Hinton et al., 2015).

    Returns the batch mean and its unweighted terms: `student` and `classes`.
    """
    hard = cross_entropy(student_logits, labels).mean()
    soft = softened_kl(student_logits, jax.lax.stop_gradient(teacher_logits), temperature).mean()
    return beta * hard + gamma * soft, {"student": hard, "classes": soft}
