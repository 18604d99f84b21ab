"""What real programs hold."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from oracle import assert_close, mesh_of, normal, same_as_jax

import weft

BOTH, GROUPS = ("a", "b"), [[0, 3], [2, 1]]
COLLECTIVES = {
    "all_to_all": lambda x: lax.all_to_all(x, BOTH, 1, 0, tiled=True),
    "all_to_all, reversed": lambda x: lax.all_to_all(x, ("b", "a"), 1, 0, tiled=True),
    "ppermute": lambda x: lax.ppermute(x, BOTH, [(i, (i + 3) % 8) for i in range(7)]),
    "all_gather": lambda x: lax.all_gather(x, ("b", "a"), tiled=True),
    "psum_scatter": lambda x: lax.psum_scatter(
        x, BOTH, scatter_dimension=1, tiled=True
    ),
    "axis_index": lambda x: x + lax.axis_index(BOTH),
    "psum of groups": lambda x: lax.psum(x, "a", axis_index_groups=GROUPS),
    "pmax of groups": lambda x: lax.pmax(x, "a", axis_index_groups=[[0, 1], [2, 3]]),
    "all_gather of groups": lambda x: lax.all_gather(x, "a", axis_index_groups=GROUPS),
    "all_to_all of groups": lambda x: lax.all_to_all(
        x, "a", 1, 0, axis_index_groups=GROUPS, tiled=True
    ),
    "psum_scatter of groups": lambda x: lax.psum_scatter(
        x, "a", axis_index_groups=GROUPS, tiled=True
    ),
}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_collectives(name):
    function = jax.shard_map(
        COLLECTIVES[name],
        mesh=mesh_of(a=4, b=2),
        in_specs=P(BOTH),
        out_specs=P(BOTH),
        check_vma=False,
    )
    same_as_jax(function, normal(16, 8))


def test_rbg_dropout_is_the_same_on_any_mesh():
    def step(key, x):
        drop = jax.checkpoint(lambda x: x * jax.random.bernoulli(key, 0.5, x.shape))
        return drop(x), jax.grad(lambda x: drop(x).sum())(x)

    args = jax.random.key(1, impl="rbg"), np.ones((8, 33), np.float32)
    same_as_jax(step, *args, limit=0, mesh={"data": 4}, batch_argnums=1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_rbg_bits(dtype):
    key = jax.random.key(3, impl="unsafe_rbg")
    same_as_jax(
        lambda key: jax.random.bits(jax.random.fold_in(key, 2), (3, 7), dtype),
        key,
        limit=0,
    )


def test_unreduced_gradients():
    def step(w, xs):
        w = jax.sharding.reshard(w, P(None, None, reduced={"data"}))
        first, second = (
            jax.grad(lambda w, x=x: jnp.tanh(x @ w).sum())(w) for x in (xs[0], xs[1])
        )
        return jax.sharding.reshard(first + second, P())

    w, xs = normal(8, 8), normal(2, 8, 8)
    wanted = jax.grad(lambda w: jnp.tanh(xs @ w).sum())(w)
    with jax.set_mesh(mesh_of(AxisType.Explicit, data=4)):
        found = weft.jit(step)(w, jax.device_put(xs, P(None, "data")))
    assert_close(found, wanted)


def test_a_second_mesh_of_the_same_devices():
    flat = NamedSharding(mesh_of(expert=8), P("expert"))
    x = jax.device_put(normal(8, 4), NamedSharding(mesh_of(a=4, b=2), P("a", "b")))
    jitted = same_as_jax(lambda x: lax.with_sharding_constraint(x * 2, flat) + 1, x)
    assert jitted(x).spec[0] == BOTH


def test_offloaded_activations():
    def loss(stack, x, policy):
        @functools.partial(jax.checkpoint, policy=policy)
        def layer(h, w):
            return h + jnp.tanh(checkpoint_name(h @ w, "hidden")), None

        return (lax.scan(layer, x, stack)[0] ** 2).mean()

    offload = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["hidden"],
        offload_src="device",
        offload_dst="pinned_host",
    )
    args = normal(3, 8, 8), normal(8, 8)
    found = weft.jit(jax.grad(loss), static_argnums=2)(*args, offload)
    assert_close(found, jax.grad(loss)(*args, None))


def test_rotary_embeddings_in_complex_numbers():
    def turn(x, turns):
        pairs = x.reshape(*x.shape[:-1], -1, 2)
        z = lax.complex(pairs[..., 0], pairs[..., 1]) * turns[:, None]
        return jnp.stack([z.real, z.imag], -1).reshape(x.shape)

    def step(x):
        turns = jnp.exp(1j * jnp.outer(jnp.arange(6), 100.0 ** -(jnp.arange(4) / 4)))
        return jax.value_and_grad(lambda x: (turn(x, turns) ** 3).sum())(x), turns

    same_as_jax(step, normal(4, 6, 2, 8), mesh={"data": 2}, batch_argnums=0)


def test_complex_arithmetic():
    def function(a, b):
        rows = jnp.concatenate([a.T, -b.conj().T])[1:5]
        return a / b, abs(a), (a - b).sum(0), a @ b.T, jnp.where(a.real > 0, a, b), rows

    a, b = (normal(3, 4, seed=s) + 1j * normal(3, 4, seed=s + 2) for s in (0, 1))
    same_as_jax(function, a, b)


def test_approximate_top_k():
    same_as_jax(
        lambda x: (lax.approx_max_k(x, 3), lax.approx_min_k(x, 2)),
        normal(4, 20),
        limit=0,
    )


def test_all_that_is_lacking_is_one_error():
    def function(x):
        return jnp.fft.fft(x), jnp.linalg.cholesky(x)

    with pytest.raises(weft.Error, match="cannot run stablehlo.fft, .*potrf"):
        weft.jit(function)(normal(4, 4))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_steps_lowered_for_accelerators(platform, monkeypatch):
    def step(key, x, ids):
        def loss(x):
            kept = jax.random.bernoulli(key, 0.9, x.shape) * jax.random.normal(
                key, x.shape
            )
            y = jnp.cumsum(jax.nn.gelu(x * kept, approximate=False), 1)[ids]
            return lax.top_k(y, 2)[0].sum() + jnp.sort(y)[0, 0] + jnp.argmax(y)

        return jax.value_and_grad(loss)(x)

    args = jax.random.key(0), normal(4, 8), np.array([3, 0, 3])
    wanted, lower = jax.jit(step)(*args), jax.stages.Traced.lower
    monkeypatch.setattr(
        jax.stages.Traced,
        "lower",
        lambda self, **_: lower(self, lowering_platforms=(platform,)),
    )
    assert_close(weft.jit(step)(*args), wanted)
