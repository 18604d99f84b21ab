"""Random programs keep the meaning of JAX's derivative rules and control flow."""

import functools
import random

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from oracle import ROUNDS, normal, same_as_jax

BATCH, LENGTH, WIDTH, LAYERS = 8, 6, 8, 4
LAYOUTS = [
    {},
    {"mesh": {"data": 2, "tensor": 2}, "rules": {"weights.*": (None, "tensor")}},
    {"mesh": {"data": 2}, "microbatches": 2},
    {"mesh": {"stage": 2, "data": 2}, "microbatches": 4},
    {"mesh": {"stage": 3}, "microbatches": 2, "schedule": "gpipe"},
]


@jax.custom_vjp
def clip_gradient(x):
    return x


clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -2e-3, 2e-3),))


@jax.custom_jvp
def soft_sign(x):
    return jnp.tanh(3 * x)


soft_sign.defjvp(lambda x, t: (soft_sign(*x), t[0] * jnp.cos(x[0])))


@jax.custom_vjp
def lopsided_softmax(scores):
    return jax.nn.softmax(scores)


lopsided_softmax.defvjp(lambda s: (jax.nn.softmax(s),) * 2, lambda p, g: (p * g,))
UNARY = [jnp.tanh, jnp.sin, jax.nn.gelu, jax.nn.standardize, clip_gradient, soft_sign]


def draw_attention(draw):
    def maybe():
        return draw.choice([lax.stop_gradient, clip_gradient, *[lambda x: x] * 5])

    on_q, on_k, on_v, on_scores, on_weights = (maybe() for _ in range(5))
    softmax = draw.choice([jax.nn.softmax, jax.nn.softmax, lopsided_softmax, None])
    is_causal = draw.random() < 0.5

    def attend(x, w):
        q, k, v = (
            y.reshape(*x.shape[:2], 2, -1)
            for y in (on_q(x @ w), on_k(x @ w.T), on_v(x))
        )
        if not softmax:
            return jax.nn.dot_product_attention(q, k, v, is_causal=is_causal).reshape(
                x.shape
            )
        scores = on_scores(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 2)
        if is_causal:
            scores = jnp.where(jnp.tri(LENGTH, dtype=bool), scores, -1e30)
        return jnp.einsum("bhqk,bkhd->bqhd", on_weights(softmax(scores)), v).reshape(
            x.shape
        )

    return attend


def draw_layer(draw, depth):
    """Returns a function of activations and a weight, which keeps examples apart."""
    if depth == 0:
        unary = draw.choice(UNARY)
        return (
            draw_attention(draw) if draw.random() < 0.4 else lambda x, w: unary(x @ w)
        )
    f, g = draw_layer(draw, depth - 1), draw_layer(draw, draw.randrange(depth))
    policy = draw.choice([None, jax.checkpoint_policies.dots_saveable])

    def halved(x, w):
        return f(x, w)

    halved = jax.custom_vjp(halved)
    halved.defvjp(
        lambda x, w: (f(x, w), (x, w)), lambda kept, d: jax.vjp(f, *kept)[1](d / 2)
    )

    def constant_loop(x, w):
        def body(carry):
            return carry[0] + 1, f(carry[1], lax.stop_gradient(w))

        return lax.while_loop(
            lambda carry: carry[0] < 2, body, (0, lax.stop_gradient(x))
        )[1]

    return draw.choice(
        [
            lambda x, w: g(f(x, w), w),
            lambda x, w: f(x, w) + lax.stop_gradient(g(x, w)),
            lambda x, w: f(x, lax.stop_gradient(w)) * jnp.tanh(g(x, w)),
            jax.checkpoint(f, policy=policy),
            halved,
            lambda x, w: lax.cond(w[0, 0] > 0, f, g, x, w),
            lambda x, w: lax.switch(jnp.argmax(w[0, :3]), [f, g, lambda x, w: x], x, w),
            lambda x, w: lax.scan(
                lambda x, w: (f(x, w), None), x, jnp.stack([w, -w.T])
            )[0],
            lambda x, w: lax.fori_loop(0, 2, lambda i, x: x / 2 + f(x, w) / (i + 1), x),
            lambda x, w: constant_loop(x, w) * jnp.tanh(g(x, w)),
        ]
    )


@pytest.mark.parametrize("seed", range(20 * ROUNDS))
def test_matches_jax(seed):
    draw = random.Random(seed)
    layers = [draw_layer(draw, draw.randrange(3)) for _ in range(LAYERS)]

    def loss(weights, x):
        pairs = zip(layers, weights, strict=True)
        return (
            functools.reduce(lambda x, p: x + p[0](x, p[1]) / 2, pairs, x) ** 2
        ).mean()

    def step(weights, x):
        return jax.value_and_grad(loss)(weights, x)

    weights = [normal(WIDTH, WIDTH, seed=LAYERS * seed + i) / 3 for i in range(LAYERS)]
    x, layout = normal(BATCH, LENGTH, WIDTH, seed=seed), LAYOUTS[seed % len(LAYOUTS)]
    same_as_jax(step, weights, x, limit=1e-4, floor=1e-3, batch_argnums=1, **layout)
