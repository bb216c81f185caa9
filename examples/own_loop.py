"""Equation 3 in a Flax loop of your own. Nothing but the loss comes from msfd_jax."""

import flax.linen as nn
import jax
import optax

from msfd_jax.losses import msfd_loss


class Network(nn.Module):
    width: int

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        stage = nn.relu(nn.Conv(self.width, (3, 3))(images))
        return nn.Dense(3)(stage.mean((1, 2))), stage


networks = {"student": Network(8), "teacher": Network(32)}
labels = jax.random.randint(key := jax.random.key(0), (64,), 0, 3)
images = jax.random.normal(key, (64, 8, 8, 3)) + jax.nn.one_hot(labels, 3)[:, None, None]
params = {role: network.init(key, images) for role, network in networks.items()}
optimizer = optax.adam(0.01)


@jax.jit
def step(params: optax.Params, state: optax.OptState) -> tuple[optax.Params, optax.OptState, dict]:
    def objective(params: dict) -> tuple[jax.Array, dict]:
        student, student_stage = networks["student"].apply(params["student"], images)
        teacher, teacher_stage = networks["teacher"].apply(params["teacher"], images)
        return msfd_loss(student, teacher, labels, [(student_stage, teacher_stage)], temperature=2.0)

    gradients, terms = jax.grad(objective, has_aux=True)(params)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(params, updates), state, terms


state = optimizer.init(params)
for _ in range(100):
    params, state, terms = step(params, state)
print({name: round(float(term), 3) for name, term in terms.items()})
