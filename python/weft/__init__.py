"""Weft runs a JAX training step, written for one device, on any mesh."""

from weft import _core, _in_jax
from weft._array import Array, device_put, to_jax
from weft._checkpoints import restore, save, saved_steps
from weft._context import Context, process_count, process_index
from weft._errors import Error, WeftWarning
from weft._jit import Jitted, jit
from weft._plan import Layout, Plan, Ranking

_in_jax.register()

__version__ = _core.version
__all__ = [
    "Array",
    "Context",
    "Error",
    "Jitted",
    "Layout",
    "Plan",
    "Ranking",
    "WeftWarning",
    "device_put",
    "jit",
    "process_count",
    "process_index",
    "restore",
    "save",
    "saved_steps",
    "to_jax",
]
