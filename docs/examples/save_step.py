"""Saves a JAX step for weft-compile or a C++ program, as in jax.md."""

from pathlib import Path

import jax
import jax.numpy as jnp

State = dict[str, jax.Array]


def step(state: State, batch: jax.Array) -> tuple[State, jax.Array]:
    loss, grad = jax.value_and_grad(lambda w: jnp.mean((batch @ w) ** 2))(state["w"])
    return {"w": state["w"] - grad / 8}, loss


state, batch = {"w": jnp.ones(4)}, jnp.ones((8, 4))
lowered = jax.jit(step, donate_argnums=0, keep_unused=True).lower(state, batch)
Path("step.mlir").write_text(lowered.as_text(debug_info=True))
