import math
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from msfd_jax.losses import hinton_loss, msfd_loss, softened_kl, stage_distance

EVEN, LEANING = np.zeros((1, 2)), np.log([[3.0, 1.0]])  # probabilities (1/2, 1/2) and (3/4, 1/4)
KL = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
BY_POSITION, BY_CHANNEL = LEANING.reshape(1, 1, 2, 1), LEANING.reshape(1, 1, 1, 2)


def test_kl_runs_from_the_teacher_and_scales_with_the_temperature():
    assert softened_kl(EVEN, LEANING)[0] == pytest.approx(KL, rel=1e-5)
    assert softened_kl(LEANING, EVEN)[0] == pytest.approx(0.5 * math.log(4 / 3), rel=1e-5)
    assert softened_kl(EVEN, 3 * LEANING, 3.0)[0] == pytest.approx(9 * KL, rel=1e-5)


def test_stages_of_one_size_are_compared_over_positions_and_others_over_channels():
    deep = BY_POSITION + np.array([-1.0, 0, 1])
    assert stage_distance(np.zeros((1, 1, 2, 5)), deep)[0] == pytest.approx(KL, rel=1e-5)
    wide = BY_CHANNEL + np.array([-1.0, 1]).reshape(1, 2, 1, 1)
    assert stage_distance(np.zeros((1, 3, 3, 2)), wide)[0] == pytest.approx(KL, rel=1e-5)
    with pytest.raises(ValueError, match="neither"):
        stage_distance(np.zeros((1, 3, 3, 2)), np.zeros((1, 2, 2, 3)))


@pytest.mark.parametrize("labels", [np.array([1]), np.array([[0.0, 1.0]])])
def test_equation_3_and_hintons_loss_by_hand(labels):
    stages = [(0 * BY_POSITION, BY_POSITION), (BY_POSITION, BY_POSITION)]
    loss, terms = msfd_loss(EVEN, LEANING, labels, stages, alpha=2, beta=3, gamma=5)
    expected = {"teacher": math.log(4), "student": math.log(2), "classes": KL, "stage1": KL, "stage2": 0}
    assert terms == pytest.approx(expected, rel=1e-5)
    assert loss == pytest.approx(2 * math.log(4) + 3 * math.log(2) + 5 * 2 * KL / 3, rel=1e-5)
    loss, _ = hinton_loss(EVEN, 2 * LEANING, labels, beta=3, gamma=5, temperature=2)
    assert loss == pytest.approx(3 * math.log(2) + 5 * 4 * KL, rel=1e-5)


@pytest.mark.parametrize(
    ("term", "teacher_gradient", "reached"),
    [
        ("teacher", False, {"teacher_head", "teacher_stage"}),
        ("student", True, {"student_head", "student_stage"}),
        ("classes", True, {"teacher_head", "teacher_stage", "student_head", "student_stage"}),
        ("classes", False, {"student_head", "student_stage"}),
        ("stage1", True, {"teacher_stage", "student_stage"}),
        ("stage1", False, {"student_stage"}),
        ("hinton", True, {"student_head", "student_stage"}),
    ],
)
def test_which_parameters_each_term_reaches(term, teacher_gradient, reached):
    rng, roles, labels = np.random.default_rng(0), ("student", "teacher"), np.array([0, 1])
    images = rng.normal(size=(2, 2, 2, 3))
    params = {f"{role}_{part}": rng.normal(size=(3, 3)) for role in roles for part in ("stage", "head")}

    def value(params):
        stages = [images @ params[f"{role}_stage"] for role in roles]
        logits = [x.mean((1, 2)) @ params[f"{role}_head"] for role, x in zip(roles, stages, strict=True)]
        if term == "hinton":
            return hinton_loss(*logits, labels)[0]
        return msfd_loss(*logits, labels, [stages], teacher_gradient=teacher_gradient)[1][term]

    assert {
        name for name, gradient in jax.jit(jax.grad(value))(params).items() if np.any(gradient)
    } == reached


@jax.jit
def _loss_and_gradients(student, teacher, temperature):
    def value(student, teacher):
        logits = [x[:, 0, 0] for x in (student, teacher)]
        return msfd_loss(*logits, np.array([0, 2]), [(student, teacher)], temperature=temperature)

    return jax.value_and_grad(value, (0, 1), has_aux=True)(student, teacher)


STAGES = arrays(np.float32, (2, 2, 2, 3), elements=st.floats(-1e6, 1e6, width=32) | st.just(0.0))


@settings(max_examples=60)
@given(STAGES, STAGES, st.floats(0.5, 10), st.sampled_from([jnp.float32, jnp.bfloat16]))
def test_losses_are_finite_not_negative_and_zero_on_equal_inputs(student, teacher, temperature, dtype):
    student, teacher = student.astype(dtype), teacher.astype(dtype)
    (loss, terms), gradients = _loss_and_gradients(student, teacher, temperature)
    assert loss.dtype == jnp.float32
    assert all(0 <= term < math.inf for term in (loss, *terms.values()))
    assert all(np.isfinite(np.float32(gradient)).all() for gradient in gradients)
    (_, terms), _ = _loss_and_gradients(student, student, temperature)
    assert terms["classes"] == terms["stage1"] == 0


def test_the_example_learns_its_three_classes():
    terms = runpy.run_path(f"{Path(__file__).parents[1]}/examples/own_loop.py")["terms"]
    assert terms["student"] < math.log(3) / 10
