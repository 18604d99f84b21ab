"""Writes optax.safetensors: parameters at the start, and after ten steps of each optimizer."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
from safetensors.numpy import save_file

random = np.random.default_rng(0)
shapes = {"bias": (6,), "matrix": (8, 6), "narrow": (8, 2), "stack": (6, 2, 6)}
start = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
matrices = {name: name != "bias" for name in shapes}
schedule = optax.warmup_cosine_decay_schedule(0.025, 0.1, 3, 9, 0.01)
only_stack = dict.fromkeys(shapes) | {"stack": optax.contrib.MuonDimensionNumbers(1, 2)}

optimizers = {
    "sgd": optax.sgd(0.1),
    "momentum": optax.sgd(0.1, momentum=0.9),
    "adam": optax.adam(0.1),
    "adamw": optax.adamw(0.1, weight_decay=0.1, mask=matrices),
    "adafactor": optax.adafactor(0.1, min_dim_size_to_factor=4),
    "clipped": optax.chain(optax.clip_by_global_norm(1), optax.sgd(schedule)),
    "multi": optax.MultiSteps(optax.adam(0.1), 3),
    "muon": optax.contrib.muon(0.1, weight_decay=0.1),
    "muon_stack": optax.contrib.muon(
        0.1, consistent_rms=0.2, muon_weight_dimension_numbers=only_stack
    ),
}

recorded = {f"start.{name}": value for name, value in start.items()}
for label, optimizer in optimizers.items():
    params = {name: jnp.asarray(value) for name, value in start.items()}
    state = optimizer.init(params)
    for step in range(10):
        gradients = {name: p + jnp.sin(p + step) for name, p in params.items()}
        updates, state = optimizer.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
    recorded |= {f"{label}.{name}": np.asarray(value) for name, value in params.items()}
save_file(recorded, Path(__file__).with_name("optax.safetensors"))
