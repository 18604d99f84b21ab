"""Arrays pass to and from other libraries."""

import copy
import pickle

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from oracle import assert_close, mesh_of, normal

import weft

increment = weft.jit(lambda x: x + 1, donate_argnums=0)


class Foreign:
    """An array of a library that Weft knows only by DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize("kind", [np.array, jnp.array, lambda x: Foreign(x.copy())])
def test_a_donated_buffer_of_another_library_is_not_overwritten(kind):
    x = kind(normal(64, 64))
    assert_close(increment(increment(x)), normal(64, 64) + 1 + 1)
    np.testing.assert_array_equal(np.from_dlpack(x), normal(64, 64))


@pytest.mark.parametrize(
    "export", [np.asarray, np.from_dlpack, jnp.from_dlpack, jnp.asarray]
)
def test_an_exported_buffer_is_not_overwritten(export):
    x = increment(np.zeros((64, 64), np.float32))
    seen = export(x)
    assert increment(increment(x)).max() == 3
    np.testing.assert_array_equal(seen, 1)


def test_a_result_does_not_follow_its_argument():
    x = np.zeros(64, np.float32)
    y, own = weft.jit(lambda x: x)(x), weft.device_put(x)
    x += 1
    assert y.max() == own.max() == 0


def test_dlpack_shares_memory_unless_it_is_to_copy():
    x = increment(normal(8))
    assert np.shares_memory(np.from_dlpack(x), np.from_dlpack(x))
    assert not np.shares_memory(np.from_dlpack(x), np.from_dlpack(x, copy=True))


def test_strides_and_bf16():
    strided = normal(6, 4).T[::-1, ::2]
    assert_close(increment(Foreign(strided)), strided + 1)
    narrow = jnp.arange(4, dtype=jnp.bfloat16)
    assert_close(jnp.from_dlpack(weft.jit(jnp.negative)(Foreign(narrow))), -narrow)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_pytorch(dtype):
    torch = pytest.importorskip("torch")
    x = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype)).T
    assert torch.equal(
        torch.from_dlpack(weft.jit(jnp.negative, donate_argnums=0)(x)), -x
    )
    assert x[1, 0] == 1


def test_a_sharded_array_is_read_whole():
    x = normal(8, 3)
    y = weft.jit(lambda x: x * 2, mesh={"data": 4}, batch_argnums=0)(x)
    assert y.spec[0] == "data"
    np.testing.assert_array_equal(np.from_dlpack(y), x * 2)


def test_it_behaves_as_an_array():
    loss, x = increment(1.5), increment(np.arange(3))
    assert (float(loss), f"{loss:.2f}", str(loss)) == (2.5, "2.50", "2.5")
    assert (x.tolist(), len(x), list(x), int(x[1])) == ([1, 2, 3], 3, [1, 2, 3], 2)
    assert_close(
        (2 * x - loss, x.mean(), jnp.sum(x)),
        (jnp.array([-0.5, 1.5, 3.5]), jnp.float32(2), jnp.int32(6)),
    )
    assert_close(jax.block_until_ready(x), pickle.loads(pickle.dumps(x)))
    assert_close(jax.device_get(x), copy.deepcopy(x))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, key: jax.jit(jnp.tanh)(x),
        lambda x, key: jax.jit(lambda: x * jnp.ones(4))(),
        lambda x, key: jax.jit(lambda y: jax.lax.mul(x, y))(np.ones(4, np.float32)),
        lambda x, key: weft.jit(lambda y: jnp.dot(x, y))(np.ones(4, np.float32)),
        lambda x, key: jax.lax.sin(x),
        lambda x, key: jax.device_put(x),
        lambda x, key: jax.grad(lambda x: (x**2).sum())(x),
        lambda x, key: jax.vmap(jnp.sin)(x),
        lambda x, key: jnp.stack([x, x]),
        lambda x, key: jax.eval_shape(jnp.sin, x).shape[0] * x,
        lambda x, key: jax.random.normal(jax.random.split(key)[0]),
        lambda x, key: jax.jit(jax.random.normal)(key),
        lambda x, key: jax.random.key_data(jax.random.fold_in(key, 1)),
        lambda x, key: (jnp.zeros_like(x), jnp.array(x), jnp.copy(x), x.at[0].set(2)),
        lambda x, key: jax.device_put(x, NamedSharding(mesh_of(a=2), P("a"))),
        lambda x, key: jax.lax.scan(lambda c, y: (c + y, c), x[0], x),
        lambda x, key: equinox.filter_jit(jnp.sin)(equinox.filter(x, equinox.is_array)),
        lambda x, key: optax.adam(1.0).init({"x": x}),
        lambda x, key: nnx.jit(lambda p: p[...] * 2)(nnx.Param(x)),
        lambda x, key: jnp.asarray(jax.device_get(jax.copy_to_host_async(x))),
    ],
)
def test_jaxs_functions_take_it(use):
    args = jnp.arange(4.0), jax.random.key(3)
    assert_close(use(*weft.jit(lambda *args: args)(*args)), use(*args))
