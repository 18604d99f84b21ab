"""A training step in Flax, through jax.jit or weft.jit, for alternate.py."""

import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from models_flax import MODELS
from works import Work, serve

import weft


def training(work: Work) -> tuple[Any, Any]:
    """The step, and its first state."""
    dtype = jnp.bfloat16 if work.dtype == "bf16" else jnp.float32
    model = MODELS[work.design](work, dtype=dtype, rngs=nnx.Rngs(0))
    graph, params, averages = nnx.split(model, nnx.Param, ...)
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(6e-4, b2=0.99, weight_decay=0.1)
    )

    def train(state: Any, inputs: Any, targets: Any) -> Any:
        def loss_of(params: Any) -> Any:
            model = nnx.merge(graph, params, averages, copy=True)
            logits = model(inputs).astype(jnp.float32)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
            return losses.mean(), nnx.state(model, nnx.Not(nnx.Param))

        params, averages, moments = state
        (loss, averages), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
        updates, moments = optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), averages, moments), loss

    return train, (params, averages, optimizer.init(params))


def main(description: str, compiler: str) -> None:
    work = Work(**json.loads(description))
    jax.config.update("jax_platforms", work.target if compiler == "jax" else "cpu")
    train, state = training(work)
    count = sum(p.size for p in jax.tree.leaves(state[0]))
    random = np.random.default_rng(0)
    batch = [
        *random.integers(
            work.vocabulary, size=(2, work.batch, work.length), dtype=np.int32
        )
    ]
    if work.takes_images:
        shape = work.batch, work.length, work.length, 3
        batch = [random.standard_normal(shape, np.float32), batch[1][:, 0].copy()]

    start = time.perf_counter()
    jitted: Any
    if compiler == "jax":
        jitted = jax.jit(train, donate_argnums=0).lower(state, *batch).compile()
    else:
        jitted = weft.jit(train, donate_argnums=0, target=work.target)
        jitted.plan(state, *batch)
    seconds = time.perf_counter() - start

    def step() -> float:
        nonlocal state
        state, loss = jitted(state, *batch)
        jax.block_until_ready(state)
        return float(loss)

    def predict(topology: str) -> float:
        plan = jitted.plan(state, *batch, topology=topology)
        return float(plan.report["predicted_step_seconds"])

    serve(seconds, count, step, predict)


if __name__ == "__main__":
    main(*sys.argv[1:])
