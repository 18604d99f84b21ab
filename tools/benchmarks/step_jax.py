"""A training step in JAX, for alternate.py."""

import json
import math
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from works import Work, buckets_of, serve

RANDOM = np.random.default_rng(0)


def wide_product(a: Any, b: Any) -> Any:
    """XLA uses bf16 instructions only for an f32 result of untransposed operands."""
    a, b = jax.lax.optimization_barrier((a, b))
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def product_gradient(operands: Any, cotangent: Any) -> Any:
    (x, weight), cotangent = operands, cotangent.astype(jnp.bfloat16)
    return wide_product(cotangent, weight.T).astype(x.dtype), wide_product(
        x.T, cotangent
    )


def product_forward(x: Any, weight: Any) -> Any:
    weight = weight.astype(x.dtype)
    return wide_product(x, weight), (x, weight)


narrow_product = jax.custom_vjp(lambda x, weight: product_forward(x, weight)[0])
narrow_product.defvjp(product_forward, product_gradient)


def product(x: Any, weight: Any) -> Any:
    if jax.default_backend() == "gpu":
        return x @ weight.astype(x.dtype)
    return x @ weight if x.dtype == jnp.float32 else narrow_product(x, weight)


class Pass:
    """Activations have rank 2, on which XLA's matmuls are fastest."""

    def __init__(self, work: Work, params: Any, key: Any) -> None:
        self.work, self.params, self.key = work, params, key
        self.dtype = jnp.bfloat16 if work.dtype == "bf16" else jnp.float32

    def linear(self, name: str, x: Any) -> Any:
        y = product(x, self.params[name])
        bias = self.params.get(name + ".bias")
        return (y if bias is None else y + bias).astype(x.dtype)

    def norm(self, name: str, x: Any) -> Any:
        wide = x.astype(jnp.float32)
        if self.work.design == "gpt2":
            wide = jax.nn.standardize(wide, epsilon=1e-5)
        else:
            wide *= jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-5)
        wide *= self.params[name + ".norm"]
        bias = self.params.get(name + ".norm.bias")
        return (wide if bias is None else wide + bias).astype(x.dtype)

    def drop(self, x: Any) -> Any:
        if not self.work.dropout:
            return x
        self.key, own = jax.random.split(self.key)
        kept = 1 - self.work.dropout
        return jnp.where(jax.random.bernoulli(own, kept, x.shape), x / kept, 0)

    def heads(self, name: str, x: Any, sizes: list[int]) -> Any:
        """Each key head's columns lie together, so that `tensor` splits them whole."""
        work = self.work
        shape = (work.batch, x.shape[0] // work.batch)
        y = self.linear(name, x).reshape(*shape, work.key_heads, -1, work.head_size)
        parts = jnp.split(y, np.cumsum(sizes)[:-1], 3)
        return [part.reshape(*shape, -1, work.head_size) for part in parts]

    def turn(self, x: Any) -> Any:
        half = self.work.head_size // 2
        speeds = 500000 ** (-jnp.arange(half) / half)
        angles = jnp.arange(x.shape[1])[:, None, None] * speeds
        (a, b), cos, sin = jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
        turned = [a * cos - b * sin, b * cos + a * sin]
        return jnp.concatenate(turned, -1).astype(x.dtype)

    def attend(self, name: str, q: Any, k: Any, v: Any, bias: Any = 0) -> Any:
        if self.work.design == "llama":
            q, k = self.turn(q), self.turn(k)
        if self.work.design == "t5":
            # JAX's own attention has no dropout.
            scores = jnp.einsum(
                "bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32
            )
            weights = self.drop(jax.nn.softmax(scores + bias)).astype(v.dtype)
            mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, v)
        else:
            kernel = "cudnn" if self.work.target == "cuda" else None
            mixed = jax.nn.dot_product_attention(
                q, k, v, is_causal=True, implementation=kernel
            )
        return self.drop(self.linear(name + ".out", mixed.reshape(-1, self.work.width)))

    def mlp(self, name: str, x: Any) -> Any:
        hidden = self.linear(name + ".up", x)
        if self.work.design == "gpt2":
            hidden = jax.nn.gelu(hidden)
        elif self.work.design == "llama":
            hidden *= jax.nn.silu(self.linear(name + ".gate", x))
        else:
            hidden = self.drop(jax.nn.relu(hidden))
        return self.drop(self.linear(name + ".down", hidden))

    def stack(self, stack: str, tokens: Any, encoded: Any = None) -> Any:
        work, length, bias = self.work, tokens.shape[1], 0
        x = self.params["tokens"][tokens]
        if work.design == "gpt2":
            x += self.params["positions"][:length]
        if work.design == "t5":
            buckets = np.array(buckets_of(length, stack == "decoder"))
            bias = self.params[stack + ".buckets"][buckets].transpose(2, 0, 1)
            if stack == "decoder":
                bias += jnp.triu(jnp.full((length, length), -jnp.inf), 1)
        x = self.drop(x.astype(self.dtype).reshape(-1, work.width))
        for layer in (f"{stack}.{i}" for i in range(work.layers)):
            name, sizes = layer + ".self", [work.heads // work.key_heads, 1, 1]
            q, k, v = self.heads(name + ".qkv", self.norm(name, x), sizes)
            x += self.attend(name, q, k, v, bias)
            if encoded is not None:
                name = layer + ".cross"
                [q] = self.heads(name + ".q", self.norm(name, x), [1])
                x += self.attend(name, q, *self.heads(name + ".kv", encoded, [1, 1]))
            x += self.mlp(layer + ".mlp", self.norm(layer + ".mlp", x))
        return self.drop(self.norm(stack, x))

    def loss(self, inputs: Any, targets: Any) -> Any:
        if self.work.design == "t5":
            late = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)))
            x = self.stack("decoder", late, self.stack("encoder", inputs))
            x *= self.work.width**-0.5
        else:
            x = self.stack("decoder", inputs)
        head = self.params["head"] if "head" in self.params else self.params["tokens"].T
        logits = product(x, head).astype(jnp.float32)
        labels = targets.reshape(-1)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def spec_of(name: str, rank: int, axis: str) -> Any:
    if axis == "fsdp" and rank == 2:
        by_columns = name.endswith(("tokens", "positions", "out", "down"))
        return PartitionSpec(None, "x") if by_columns else PartitionSpec("x")
    if axis == "tensor" and name.endswith(("qkv", "up")):
        return PartitionSpec(None, "x")
    by_rows = name.endswith(("tokens", "out", "down", "qkv.bias", "up.bias"))
    return PartitionSpec("x") if axis == "tensor" and by_rows else PartitionSpec()


def main(description: str) -> None:
    work = Work(**json.loads(description))
    devices = 2 if work.axis else 1
    jax.config.update("jax_platforms", work.target)
    jax.config.update("jax_num_cpu_devices", devices)
    mesh = Mesh(np.array(jax.devices()[:devices]), ("x",))

    def create(name: str, shape: tuple[int, ...]) -> Any:
        if name == "tokens" and work.axis == "tensor":
            shape = (shape[0] + shape[0] % 2, shape[1])
        if len(shape) == 2:
            value = work.deviation(name) * RANDOM.standard_normal(shape, np.float32)
        else:
            value = np.full(shape, not name.endswith("bias"), np.float32)
        spec = spec_of(name, len(shape), work.axis)
        return jax.device_put(value, NamedSharding(mesh, spec))

    params = {name: create(name, shape) for name, shape in work.shapes().items()}
    rows = NamedSharding(mesh, PartitionSpec("x" if work.axis == "fsdp" else None))
    batch = [
        jax.device_put(RANDOM.integers(work.vocabulary, size=(work.batch, n)), rows)
        for n in (work.length, work.targets or work.length)
    ]
    matrices = jax.tree.map(lambda p: p.ndim == 2, params)
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(6e-4, b2=0.99, weight_decay=0.1, mask=matrices),
    )
    scalars = NamedSharding(mesh, PartitionSpec())
    state = jax.tree.map(
        lambda x: x if x.ndim else jax.device_put(x, scalars),
        (params, optimizer.init(params), jax.random.key(0)),
    )
    del params

    def train(state: Any, batch: Any) -> Any:
        params, moments, key = state
        key, own = jax.random.split(key)
        loss, grads = jax.value_and_grad(lambda p: Pass(work, p, own).loss(*batch))(
            params
        )
        updates, moments = optimizer.update(grads, moments, params)
        return (optax.apply_updates(params, updates), moments, key), loss

    start = time.perf_counter()
    shardings = (jax.tree.map(lambda x: x.sharding, state), scalars)
    jitted = jax.jit(train, donate_argnums=0, out_shardings=shardings)
    compiled = jitted.lower(state, batch).compile()
    seconds = time.perf_counter() - start

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, batch))
        return float(loss)

    serve(seconds, sum(map(math.prod, work.shapes().values())), step)


if __name__ == "__main__":
    main(*sys.argv[1:])
