"""GPT-2's training step in JAX, for alternate.py."""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 12, 768, 12, 50257, 4, 256
RANDOM = np.random.default_rng(0)


def normal(rows: int, columns: int, deviation: float = 0.02) -> Any:
    return jnp.asarray(deviation * RANDOM.standard_normal((rows, columns), np.float32))


def create() -> Any:
    def dense(inputs: int, outputs: int) -> Any:
        deviation = 0.02 / (2 * LAYERS) ** 0.5 if outputs == 1 else 0.02
        return normal(inputs * WIDTH, outputs * WIDTH, deviation), jnp.zeros(
            outputs * WIDTH
        )

    def norm() -> Any:
        return jnp.ones(WIDTH), jnp.zeros(WIDTH)

    blocks = [
        (norm(), dense(1, 3), dense(1, 1), norm(), dense(1, 4), dense(4, 1))
        for _ in range(LAYERS)
    ]
    return normal(VOCABULARY, WIDTH), normal(1024, WIDTH), blocks, norm()


def linear(layer: Any, x: Any) -> Any:
    return x @ layer[0].astype(x.dtype) + layer[1].astype(x.dtype)


def normalize(layer: Any, x: Any) -> Any:
    wide = jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-5)
    return (wide * layer[0] + layer[1]).astype(x.dtype)


def loss_of(params: Any, text: Any, dtype: Any) -> Any:
    tokens, positions, blocks, final = params
    # XLA's matmuls are fastest on operands of rank 2.
    x = (tokens[text[:, :-1]] + positions[:LENGTH]).astype(dtype).reshape(-1, WIDTH)
    for first, qkv, out, second, up, down in blocks:
        parts = linear(qkv, normalize(first, x)).reshape(BATCH, LENGTH, 3, HEADS, -1)
        mixed = jax.nn.dot_product_attention(
            *jnp.unstack(parts, axis=2), is_causal=True
        )
        x += linear(out, mixed.reshape(x.shape))
        x += linear(down, jax.nn.gelu(linear(up, normalize(second, x))))
    logits = jnp.matmul(
        normalize(final, x), tokens.astype(dtype).T, preferred_element_type=jnp.float32
    )
    labels = text[:, 1:].reshape(-1)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def main(dtype: str) -> None:
    params = create()
    text = jnp.asarray(RANDOM.integers(VOCABULARY, size=(BATCH, LENGTH + 1)))
    matrices = jax.tree.map(lambda p: p.ndim == 2, params)
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(6e-4, b2=0.99, weight_decay=0.1, mask=matrices),
    )
    state = optimizer.init(params)

    def step(params: Any, state: Any, text: Any) -> Any:
        compute = jnp.bfloat16 if dtype == "bf16" else jnp.float32
        loss, gradients = jax.value_and_grad(loss_of)(params, text, compute)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, loss

    start = time.perf_counter()
    compiled = jax.jit(step, donate_argnums=(0, 1)).lower(params, state, text).compile()
    print(time.perf_counter() - start, flush=True)
    for _ in sys.stdin:
        params, state, loss = jax.block_until_ready(compiled(params, state, text))
        print(loss, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
