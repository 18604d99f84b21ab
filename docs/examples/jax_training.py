"""The training loop of python.md. Usage: jax_training.py FOLDER"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import weft

adamw = optax.adamw(1e-2)


def loss_of(params: Any, x: Any) -> jax.Array:
    y = x
    for layer in params:
        y += jax.nn.gelu(y @ layer["up"]) @ layer["down"]
    return jnp.mean((y - jnp.sin(x)) ** 2)


def train_step(state: Any, batch: Any) -> tuple[Any, jax.Array]:
    loss, grads = jax.value_and_grad(loss_of)(state["params"], batch)
    updates, moments = adamw.update(grads, state["moments"], state["params"])
    params = optax.apply_updates(state["params"], updates)
    return {"params": params, "moments": moments}, loss


def batch_of(number: int) -> Any:
    return np.random.default_rng(number).standard_normal((64, 16), np.float32)


keys = jax.random.split(jax.random.key(0), 4)
params = [
    {"up": jax.random.normal(key, (16, 64)) / 4, "down": jnp.zeros((64, 16))}
    for key in keys
]
state = {"params": params, "moments": adamw.init(params)}

step = weft.jit(train_step, donate_argnums=0)
for number in range(100):
    state, loss = step(state, batch_of(number))
print("loss", float(loss))

step = weft.jit(
    train_step,
    donate_argnums=0,
    batch_argnums=1,
    mesh={"stage": 2, "data": 2, "tensor": 2},
    rules={"*.up": (None, "tensor"), "*.down": ("tensor", None)},
    microbatches=4,
)
step.verify(state, batch_of(0))

shapes = jax.eval_shape(lambda: (state, batch_of(0)))
plan = step.plan(*shapes, topology="h100-8")
print(plan)
print(plan.report["predicted_step_seconds"])

folder = sys.argv[1]
first = max(weft.saved_steps(folder), default=0)
if first:
    state = weft.restore(folder, like=state)
for number in range(first, 100):
    rows = np.split(batch_of(number), weft.process_count())[weft.process_index()]
    state, loss = step(state, step.from_local(1, rows))
    if (number + 1) % 50 == 0:
        weft.save(folder, state, step=number + 1)
print("loss", float(loss))
