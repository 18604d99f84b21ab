"""Convolutions and pooling, and the models that are made of them."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from oracle import ROUNDS, normal, same_as_jax

import weft


def with_gradients(function):
    def both(*args):
        result, pullback = jax.vjp(function, *args)
        return result, pullback(jnp.cos(result))

    return both


@pytest.mark.parametrize("seed", range(24 * ROUNDS))
def test_random_convolutions_and_their_gradients(seed):
    random = np.random.default_rng(seed)
    rank, groups = (int(n) for n in random.integers(1, 3, 2))

    def draw(low, high):
        return tuple(int(n) for n in random.integers(low, high, rank))

    space = "HW"[:rank]
    layouts = ["".join(random.permutation([*s, *space])) for s in ("NC", "OI", "NC")]
    sizes = {"N": 4, "C": 3 * groups, "O": 2 * groups, "I": 3}
    x_sizes = sizes | dict(zip(space, draw(7, 12), strict=True))
    w_sizes = sizes | dict(zip(space, draw(1, 4), strict=True))
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=draw(1, 3),
        padding=list(zip(draw(-1, 3), draw(0, 3), strict=True)),
        lhs_dilation=draw(1, 3 if seed % 3 == 0 else 2),
        rhs_dilation=draw(1, 3),
        dimension_numbers=tuple(layouts),
        feature_group_count=groups,
    )
    x = normal(*(x_sizes[name] for name in layouts[0]))
    w = normal(*(w_sizes[name] for name in layouts[1]))
    split = [None] * x.ndim
    split[seed % x.ndim] = "x"
    options = {"mesh": {"x": 3}, "rules": {"*0": tuple(split)}, "uneven": "pad"}
    same_as_jax(with_gradients(convolve), x, w, **(options if seed % 5 else {}))


@pytest.mark.parametrize("pool", [nn.max_pool, nn.avg_pool, nn.pooling.min_pool])
def test_pooling_and_its_gradient_among_ties(pool):
    x = np.round(normal(2, 9, 8, 3))
    same_as_jax(with_gradients(lambda x: pool(x, (3, 2), (2, 1), "SAME")), x)


def test_three_dimensions_are_refused():
    with pytest.raises(weft.Error, match="more than two dimensions"):
        weft.jit(lambda x: lax.conv(x, x, (1, 1, 1), "SAME"))(normal(1, 1, 2, 2, 2))


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        norm = functools.partial(nn.BatchNorm, use_running_average=False)
        conv = functools.partial(nn.Conv, use_bias=False)
        x = nn.relu(norm()(conv(8, (7, 7), 2)(x)))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        for width, stride in ((8, 1), (16, 2)):
            y = nn.relu(norm()(conv(width, (3, 3), stride)(x)))
            y = norm()(conv(width, (3, 3))(y))
            x = nn.relu(y + (conv(width, (1, 1), 2)(x) if stride > 1 else x))
        return nn.Dense(5)(x.mean((1, 2)))


class ViT(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(16, (8, 8), 8, "VALID")(x).reshape(len(x), -1, 16)
        token = self.param("token", nn.initializers.zeros, (1, 1, 16))
        x = jnp.concatenate([jnp.tile(token, (len(x), 1, 1)), x], 1)
        x += self.param("positions", nn.initializers.normal(0.02), x.shape[1:])
        for _ in range(2):
            x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
            x += nn.Dense(16)(nn.gelu(nn.Dense(32)(nn.LayerNorm()(x))))
        return nn.Dense(5)(nn.LayerNorm()(x)[:, 0])


ROWS = {"mesh": {"rows": 2}, "rules": {"images": (None, "rows")}}
MICROBATCHES = {"mesh": {"data": 2}, "batch_argnums": (1, 2), "microbatches": 2}


@pytest.mark.parametrize(
    ("model", "layout"),
    [(ResNet(), {}), (ResNet(), ROWS), (ViT(), {}), (ViT(), MICROBATCHES)],
)
def test_vision_models_give_jaxs_losses(model, layout):
    batch = normal(8, 32, 32, 3), np.arange(8, dtype=np.int32) % 5
    optimizer = optax.sgd(0.02, momentum=0.9)

    def train(state, images, labels):
        def loss_of(params):
            logits, changed = model.apply(
                variables | {"params": params}, images, mutable=["batch_stats"]
            )
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
            return losses.mean(), changed

        variables, moments = state
        params = variables["params"]
        (loss, changed), grads = jax.value_and_grad(loss_of, has_aux=True)(params)
        updates, moments = optimizer.update(grads, moments)
        params = optax.apply_updates(params, updates)
        return (changed | {"params": params}, moments), loss

    def losses_of(step):
        state, losses = (start, optimizer.init(start["params"])), []
        for _ in range(10):
            state, loss = step(state, *batch)
            losses.append(float(loss))
        return losses

    start = jax.jit(model.init)(jax.random.key(0), batch[0])
    wanted, step = losses_of(jax.jit(train)), weft.jit(train, **layout)
    assert wanted[-1] < wanted[0] / 1.5
    np.testing.assert_allclose(losses_of(step), wanted, 0, 1e-4)
    if layout is ROWS:
        plan = step.plan((start, optimizer.init(start["params"])), *batch)
        assert "permute" in plan.text()
