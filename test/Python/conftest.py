import os

import jax

# Only for tests of JAX's own shardings. Weft's devices need no such setting.
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_platforms", "cpu")
# XLA is the oracle here, and compiling takes most of its time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
