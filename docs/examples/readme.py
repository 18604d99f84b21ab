"""The README's Python example."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import weft

rngs = nnx.Rngs(0)
mlp = nnx.Sequential(
    nnx.Linear(8, 256, rngs=rngs), nnx.gelu, nnx.Linear(256, 8, rngs=rngs)
)
graph, state = nnx.split((mlp, nnx.Optimizer(mlp, optax.adamw(1e-2), wrt=nnx.Param)))


def train(state: Any, x: jax.Array) -> tuple[Any, jax.Array]:
    mlp, optimizer = nnx.merge(graph, state)
    loss, grads = nnx.value_and_grad(lambda f: jnp.mean((f(x) - jnp.sin(x)) ** 2))(mlp)
    optimizer.update(mlp, grads)
    return nnx.state((mlp, optimizer)), loss


# It was jax.jit(train, donate_argnums=0).
step = weft.jit(train, donate_argnums=0, mesh={"data": 4}, batch_argnums=1)
for i in range(1, 501):
    state, loss = step(state, jax.random.normal(jax.random.key(i), (256, 8)))
    print(f"step {i} loss {loss:.4f}")
