"""Compares Weft with jax.jit."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh

import weft

ROUNDS = int(os.environ.get("WEFT_TEST_ROUNDS", "1"))


def normal(*shape, seed=0, dtype=np.float32):
    random = np.random.default_rng([seed, *shape])
    return random.standard_normal(shape, np.float32).astype(dtype)


def mesh_of(kind=AxisType.Auto, **axes):
    sizes = list(axes.values())
    devices = np.array(jax.devices()[: np.prod(sizes)]).reshape(sizes)
    return Mesh(devices, tuple(axes), axis_types=(kind,) * len(axes))


def plain(leaf):
    leaf = weft.to_jax(leaf)
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    return np.asarray(leaf).astype(np.complex128)


def assert_close(found, wanted, limit=1e-5, floor=1e-30):
    """`limit` is relative to the largest element of each leaf, or to `floor`."""
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    pairs = zip(jax.tree.leaves_with_path(found), jax.tree.leaves(wanted), strict=True)
    for (path, got), want in pairs:
        name = jax.tree_util.keystr(path)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), name
        got, want = plain(got), plain(want)
        largest = np.abs(want[np.isfinite(want)]).max(initial=floor)
        np.testing.assert_allclose(got, want, 0, limit * largest, err_msg=name)


def same_as_jax(function, *args, limit=1e-5, floor=1e-30, **options):
    """Returns the jitted function."""
    jitted = weft.jit(function, **options)
    assert_close(jitted(*args), jax.jit(function)(*args), limit, floor)
    return jitted


def next_line():
    return sys._getframe(1).f_lineno + 1
