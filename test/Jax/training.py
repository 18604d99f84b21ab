"""Compares training steps with JAX on several meshes, and their costs with XLA's."""

import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from bridge import errors_of, finish, run
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from xla_costs import bytes_sent, peak_bytes

jax.config.update("jax_num_cpu_devices", 8)
LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 4, 128, 8, 512, 16, 64
MESHES = {"data": (8, 1, 1), "fsdp": (1, 8, 1), "tensor": (1, 1, 8), "mixed": (2, 2, 2)}
ROWS = ("data", "fsdp")


def by_rows(x: Any, mesh: Any) -> Any:
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P(ROWS)))


class Block(nn.Module):  # type: ignore[misc]
    mesh: Any

    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, x: Any, _: None) -> Any:
        drop = nn.Dropout(0.1, deterministic=False)
        attend = nn.MultiHeadAttention(
            HEADS, dropout_rate=0.1, deterministic=False, use_bias=False
        )
        x += drop(attend(nn.LayerNorm()(x), mask=nn.make_causal_mask(x[..., 0])))
        hidden = nn.gelu(nn.Dense(4 * WIDTH, name="up")(nn.LayerNorm()(x)))
        return by_rows(x + drop(nn.Dense(WIDTH, name="down")(hidden)), self.mesh), None


class Transformer(nn.Module):  # type: ignore[misc]
    mesh: Any

    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, tokens: Any) -> Any:
        table = nn.Embed(VOCABULARY, WIDTH)
        stack = nn.scan(
            nn.remat(Block),
            variable_axes={"params": 0},
            split_rngs={"params": True, "dropout": True},
            length=LAYERS,
        )
        x, _ = stack(self.mesh)(by_rows(table(tokens), self.mesh), None)
        return table.attend(nn.LayerNorm()(x))


def spec_of(path: Any, _: Any) -> Any:
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    specs = {
        "embedding": P("tensor", "fsdp"),
        "out.kernel": P(None, "tensor", None, "fsdp"),
        "down.kernel": P(None, "tensor", "fsdp"),
        "kernel": P(None, "fsdp", "tensor"),
        "up.bias": P(None, "tensor"),
    }
    return next((spec for end, spec in specs.items() if name.endswith(end)), P())


def flax_transformer(mesh: Any) -> Any:
    model = Transformer(mesh)
    tokens = jax.random.randint(jax.random.key(0), (BATCH, LENGTH + 1), 0, VOCABULARY)

    def loss(params: Any, tokens: Any, key: Any) -> Any:
        logits = model.apply(params, tokens[:, :-1], rngs={"dropout": key})
        labels = tokens[:, 1:]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    return loss, jax.jit(model.init)(jax.random.key(1), tokens[:, 1:]), tokens


def shard_map_layer(mesh: Any) -> Any:
    def local(x: Any, up: Any, down: Any) -> Any:
        up = jax.lax.all_gather(up[0], "fsdp", axis=0, tiled=True)
        down = jax.lax.all_gather(down[0], "fsdp", axis=1, tiled=True)
        return jax.lax.psum(nn.gelu(x @ up) @ down, "tensor")

    specs = (P(ROWS), P(None, "fsdp", "tensor"), P(None, "tensor", "fsdp"))
    layer = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=P(ROWS))

    def loss(params: Any, x: Any, key: Any) -> Any:
        noise = jax.random.normal(key, x.shape)
        y = layer(x + noise, params["up.kernel"], params["down.kernel"])
        return jnp.mean((y - noise) ** 2)

    def normal(seed: int, *shape: int) -> Any:
        return jax.random.normal(jax.random.key(seed), shape)

    params = {
        "up.kernel": 0.05 * normal(0, 1, WIDTH, 4 * WIDTH),
        "down.kernel": 0.05 * normal(1, 1, 4 * WIDTH, WIDTH),
    }
    return loss, params, normal(2, BATCH, LENGTH, WIDTH)


def compare(program: Any, name: str) -> list[str]:
    devices = np.array(jax.devices()).reshape(MESHES[name])
    mesh = Mesh(devices, (*ROWS, "tensor"))
    loss, params, batch = program(mesh)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3))

    def step(state: Any, batch: Any) -> Any:
        params, moments, count = state
        key = jax.random.fold_in(jax.random.key(2), count)
        value, gradients = jax.value_and_grad(loss)(params, batch, key)
        updates, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, updates), moments, count + 1), value

    state = (params, optimizer.init(params), jnp.int32(0))
    specs = (jax.tree_util.tree_map_with_path(spec_of, state), P(ROWS))
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)
    state, batch = jax.device_put((state, batch), shardings)
    lowered = jax.jit(step, out_shardings=(shardings[0], None), donate_argnums=0).lower(
        state, batch
    )
    start = time.perf_counter()
    compiled = lowered.compile()
    seconds = time.perf_counter() - start

    # Adam's first step is each gradient's sign, which rounding can flip.
    state, _ = compiled(state, batch)
    found, plan = run(lowered.as_text(debug_info=True), (state, batch))
    error = max(errors_of(found, compiled(state, batch)))
    sent, theirs = plan["bytes_sent_per_device"], bytes_sent(compiled)
    print(
        f"| {program.__name__} | {name} | {error:.0e} "
        f"| {sent / 1024:.0f} | {theirs / 1024:.0f} "
        f"| {plan['peak_bytes_per_device'] / 2**20:.1f} "
        f"| {peak_bytes(compiled) / 2**20:.1f} "
        f"| {plan['compile_seconds']:.2f} | {seconds:.2f} |",
        flush=True,
    )
    checks = {"values": error > 1e-4, "sends more": sent > theirs}
    return [f"{program.__name__}, {name}: {what}" for what in checks if checks[what]]


def main() -> None:
    print(
        "| Step | Mesh | Error | Sent (KiB) | XLA | Peak (MiB) | XLA | Compile | XLA |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    programs = (flax_transformer, shard_map_layer)
    finish([x for each in programs for name in MESHES for x in compare(each, name)])


if __name__ == "__main__":
    main()
