"""Lets JAX's functions take Weft's arrays, as they take NumPy's."""

import jax

# JAX has no public way to add a kind of array.
from jax._src import core, dtypes
from jax._src.interpreters import mlir, pxla

from weft._array import Array, to_jax


def register() -> None:
    core.pytype_aval_mappings[Array] = lambda x: jax.typeof(x._type.struct)
    dtypes.register_canonicalize_value_handler(Array, to_jax)
    pxla.shard_arg_handlers[Array] = lambda arrays, *places: pxla.shard_args(
        *places, to_jax(arrays)
    )
    mlir.register_constant_handler(
        Array, lambda x, aval: mlir.ir_constant(to_jax(x), aval=aval)
    )
