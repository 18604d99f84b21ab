"""Whole models give JAX's losses."""

import functools

import equinox
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from models import T5, Gpt, tokens_of, training
from oracle import assert_close, normal, same_as_jax

import weft

STEPS = 50
PIPELINE = {"mesh": {"stage": 2, "data": 2}, "batch_argnums": 1, "microbatches": 4}
TENSOR = {
    "mesh": {"data": 2, "tensor": 2},
    "batch_argnums": 1,
    "rules": {"*.up.kernel": (None, "tensor"), "*.query.kernel": (None, "tensor")},
}


def losses_of(step, state, steps=STEPS):
    losses = []
    for number in range(steps):
        state, loss = step(state, tokens_of(number))
        losses.append(float(loss))
    return losses


@functools.cache
def reference(kind, **settings):
    step, state = training(kind, **settings)
    losses = losses_of(jax.jit(step), state)
    assert losses[-1] < losses[0] / 2
    return step, state, losses


@pytest.mark.parametrize(
    ("kind", "layout"),
    [(Gpt, {}), (Gpt, PIPELINE), (Gpt, TENSOR), (T5, {}), (T5, PIPELINE)],
)
def test_transformers_give_jaxs_losses(kind, layout):
    train_step, state, wanted = reference(kind)
    step = weft.jit(train_step, donate_argnums=0, **layout)
    np.testing.assert_allclose(losses_of(step, state), wanted, 0, 1e-4)
    assert step.compile_count == 1
    plan = step.plan(state, tokens_of(0))
    report = plan.report
    assert not report["unfused_attention"]
    assert " attention-grad " in plan.text()
    if layout is PIPELINE:
        report = step.plan(state, tokens_of(0), topology="h100-4").report
        for key in ("predicted_busy_seconds", "weight_bytes"):
            figures = [stage[key] for stage in report["pipeline"]["stages"]]
            assert max(figures) < 1.3 * min(figures)


def test_dropout_in_attention_stays_exact_and_is_reported():
    train_step, state, wanted = reference(Gpt, layers=2, attention_dropout=0.1)
    step = weft.jit(train_step, donate_argnums=0, **PIPELINE)
    np.testing.assert_allclose(losses_of(step, state, 10), wanted[:10], 0, 1e-4)
    assert "unfused" in repr(step.plan(state, tokens_of(0)))


def test_verify_donates_nothing():
    train_step, state, wanted = reference(Gpt)
    step, state = (
        weft.jit(train_step, donate_argnums=0, **TENSOR),
        weft.device_put(state),
    )
    step.verify(state, tokens_of(0))
    assert losses_of(step, state, 1) == pytest.approx(wanted[:1], abs=1e-5)


def test_checkpoints_resume_on_another_mesh(tmp_path):
    train_step, first, wanted = reference(Gpt)
    state, _ = weft.jit(train_step, **PIPELINE)(first, tokens_of(0))
    weft.save(tmp_path, state, step=1)
    assert weft.saved_steps(tmp_path) == [1]
    step = weft.jit(train_step, donate_argnums=0, **TENSOR)
    state = weft.restore(tmp_path, like=jax.eval_shape(lambda: first))
    for number in (1, 2):
        state, loss = step(state, tokens_of(number))
        assert float(loss) == pytest.approx(wanted[number], abs=1e-5)


def test_nnx_modules_are_arguments():
    def update(model, x):
        grads = nnx.grad(lambda model: (model(x) ** 2).mean())(model)
        return jax.tree.map(lambda p, g: p - g, nnx.state(model), grads)

    same_as_jax(update, nnx.Linear(4, 3, rngs=nnx.Rngs(0)), normal(8, 4))


def test_linen_with_batch_statistics():
    class Net(flax.linen.Module):
        @flax.linen.compact
        def __call__(self, x):
            x += flax.linen.MultiHeadAttention(2, use_bias=False)(x)
            x = flax.linen.BatchNorm(use_running_average=False)(x)
            return flax.linen.Dense(3)(flax.linen.relu(x))

    def step(variables, x):
        def loss_of(params):
            y, changed = Net().apply(variables | {"params": params}, x, mutable=True)
            return (y**2).mean(), changed["batch_stats"]

        return jax.value_and_grad(loss_of, has_aux=True)(variables["params"])

    x = normal(8, 6, 16)
    variables = Net().init(jax.random.key(0), x)
    same_as_jax(step, variables, x, mesh={"data": 4}, batch_argnums=1)


def test_equinox():
    model = equinox.nn.MLP(4, 2, 16, 2, key=jax.random.key(0))
    params, rest = equinox.partition(model, equinox.is_array)
    adam = optax.adam(1e-2, eps=1e-4)

    def step(params, moments, x):
        def loss_of(model):
            return jnp.mean(jax.vmap(model)(x) ** 2)

        grads = equinox.filter_grad(loss_of)(equinox.combine(params, rest))
        updates, moments = adam.update(grads, moments)
        return equinox.apply_updates(params, updates), moments

    args = params, adam.init(params), normal(8, 4)
    jitted = weft.jit(step, mesh={"data": 2}, batch_argnums=2, microbatches=2)
    assert_close(jitted(*args), jax.jit(step)(*args), 1e-4)
