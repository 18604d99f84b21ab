"""GPT-2's training step in Flax, through jax.jit or weft.jit, for alternate.py."""

import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from works import Work, serve

import weft


class Block(nnx.Module):  # type: ignore[misc]
    def __init__(self, work: Work, **usual: Any) -> None:
        first = {"kernel_init": nnx.initializers.normal(0.02), **usual}
        self.norms = nnx.List(nnx.LayerNorm(work.width, **usual) for _ in range(2))
        self.attention = nnx.MultiHeadAttention(
            work.heads, work.width, decode=False, **first
        )
        self.up = nnx.Linear(work.width, work.mlp, **first)
        self.down = nnx.Linear(work.mlp, work.width, **first)

    def __call__(self, x: Any, mask: Any) -> Any:
        x += self.attention(self.norms[0](x), mask=mask)
        return x + self.down(nnx.gelu(self.up(self.norms[1](x))))


class Gpt2(nnx.Module):  # type: ignore[misc]
    def __init__(self, work: Work, **usual: Any) -> None:
        self.tokens = nnx.Embed(work.vocabulary, work.width, **usual)
        self.positions = nnx.Embed(work.context, work.width, **usual)
        self.blocks = nnx.List(Block(work, **usual) for _ in range(work.layers))
        self.norm = nnx.LayerNorm(work.width, **usual)

    def __call__(self, tokens: Any) -> Any:
        x = self.tokens(tokens) + self.positions(jnp.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x, nnx.make_causal_mask(tokens))
        return self.tokens.attend(self.norm(x))


def main(description: str, compiler: str) -> None:
    work = Work(**json.loads(description))
    jax.config.update("jax_platforms", work.target if compiler == "jax" else "cpu")
    dtype = jnp.bfloat16 if work.dtype == "bf16" else jnp.float32
    graph, params = nnx.split(Gpt2(work, dtype=dtype, rngs=nnx.Rngs(0)))
    count = sum(p.size for p in jax.tree.leaves(params))
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(6e-4, b2=0.99, weight_decay=0.1)
    )
    state = params, optimizer.init(params)
    del params
    random = np.random.default_rng(0)
    batch = random.integers(
        work.vocabulary, size=(2, work.batch, work.length), dtype=np.int32
    )

    def train(state: Any, inputs: Any, targets: Any) -> Any:
        def loss_of(params: Any) -> Any:
            logits = nnx.merge(graph, params)(inputs).astype(jnp.float32)
            return optax.softmax_cross_entropy_with_integer_labels(
                logits, targets
            ).mean()

        params, moments = state
        loss, grads = jax.value_and_grad(loss_of)(params)
        updates, moments = optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), moments), loss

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

    serve(seconds, count, step)


if __name__ == "__main__":
    main(*sys.argv[1:])
