"""Compares imported ops with JAX, in each form that it prints.

With --record, it also saves what test/Import/RecordedTest.cpp checks without JAX.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from bridge import errors_of, finish, forms_of, record, run
from jax import lax
from jax.scipy import special
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 6)
jax.config.update("jax_enable_x64", True)
MESH = Mesh(np.array(jax.devices()).reshape(2, 3), ("stage", "y"))
RECORDED = Path(__file__).parent / "../Import/recorded"
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((12, 18)).astype(np.float32)
INTEGERS = RANDOM.integers(-30, 30, (12, 18), np.int32)
TIES = np.where(INTEGERS > 27, np.nan, INTEGERS // 6 * np.sign(X)).astype(np.float32)
EDGES = np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, 1e-20, 1e20, np.inf, -np.inf, np.nan])
WIDE = np.concatenate([EDGES, np.linspace(-8.03, 8.05, 150), np.tanh(3 * X[0])])


def functions(x: Any) -> Any:
    names = "tan asin acos atan sinh cosh asinh acosh atanh cbrt round erf erfc erf_inv"
    tame = jnp.where(abs(x) > 1e10, 7, x)
    return (
        [getattr(lax, name)(tame if name == "tan" else x) for name in names.split()],
        jnp.atan2(x[:, None], x[:12]),
        special.gammaln(tame + 0.25),
        special.digamma(tame + 0.25),
    )


def bits(x: Any, n: Any, edges: Any) -> Any:
    return (
        lax.population_count(n),
        lax.clz(n.astype(jnp.uint8)),
        jnp.power(n, abs(n) % 5),
        lax.bitcast_convert_type(x, jnp.uint8),
        lax.bitcast_convert_type(n.reshape(-1, 2), jnp.int64),
        [lax.reduce_precision(x**9, *format) for format in [(8, 7), (5, 10), (4, 3)]],
        lax.bitcast_convert_type(lax.nextafter(x, x[::-1]), jnp.int32),
        jnp.nextafter(edges[2:, None], edges),
        jnp.where(np.tril(np.ones(x.shape, bool)), x, 0),
    )


def orders(x: Any, n: Any) -> Any:
    return (
        jnp.argsort(x),
        jnp.argsort(x, 0, descending=True),
        lax.sort((n // 9, x, n), 0, num_keys=2),
        lax.top_k(jnp.nan_to_num(x), 5),
        [find(x, axis) for find in (jnp.argmax, jnp.argmin) for axis in (0, 1)],
        lax.reduce(n, np.int32(5), lax.bitwise_xor, (0, 1)),
        jnp.searchsorted(jnp.sort(n[0]), n[1]),
    )


def windows(x: Any, n: Any) -> Any:
    return (
        jnp.cumsum(x, 1),
        jnp.cumprod(n, 0),
        lax.cummax(x, 0, reverse=True),
        lax.cumlogsumexp(x, 1),
        lax.reduce_window(x, -jnp.inf, lax.max, (3, 2), (2, 3), "SAME", None, (1, 2)),
        lax.pad(x, np.float32(7), [(-3, 2, 1), (1, -4, 2)]),
    )


def lookups(x: Any, n: Any) -> Any:
    def put(row: Any, start: Any) -> Any:
        return lax.dynamic_update_slice(row, -row[:3], (start,))

    return (
        x[n[0]],
        x.at[n[:2], n[2:4]].get(mode="fill", fill_value=9),
        jnp.take_along_axis(x, n % 18, 1),
        jax.vmap(lambda at: lax.dynamic_slice(x, at, (3, 4)))(n[:, :2]),
        jax.vmap(put)(x, n[:, 0]),
        x.at[n[:, 0]].set(-x),
        x.at[n[:, 0], 2:5].add(x[:, :3]),
        x.at[n[:, 1]].subtract(x),
        x.at[:, n[0]].max(x[::-1]),
        x.at[2:7:2, 1].apply(jnp.sin),
        lax.dynamic_update_slice(x, x[:2, :3], n[0, :2]),
    )


def control(x: Any, n: Any) -> Any:
    def body(carry: Any, row: Any) -> Any:
        return jnp.tanh(carry * row.sum()), (carry @ row, carry)

    def total(rows: Any, reverse: bool) -> Any:
        last, (dots, _) = lax.scan(jax.checkpoint(body), x[0], rows, reverse=reverse)
        return last.sum() + dots.sum()

    branches = [jnp.sin, jnp.cos, jnp.negative]
    return (
        [lax.scan(body, x[0], x[:size], reverse=True) for size in (0, 1, 2, 12)],
        [jax.grad(total)(x, reverse) for reverse in (False, True)],
        lax.while_loop(lambda y: y.max() < 50, lambda y: 2 * y, x),
        lax.fori_loop(2, 9, lambda i, y: y.at[i].add(y[i - 1]), x),
        lax.fori_loop(0, 12, lambda i, y: y.at[i].set(y[11 - i] + 1), x),
        [lax.switch(index, branches, x) for index in (n[0, 0], n[0, 1] % 3)],
        lax.cond(n[1, 1] > 0, lambda: x, lambda: x * x),
    )


def random(x: Any, n: Any) -> Any:
    keys = jax.random.split(jax.random.fold_in(jax.random.key(3), n[0, 0]), 5)
    return (
        jax.random.normal(keys[0], x.shape, jnp.float32),
        jax.random.bernoulli(keys[1], np.float32(0.3), x.shape),
        jax.random.randint(keys[2], x.shape, -5, 50),
        jax.random.permutation(keys[3], n[0]),
        jax.random.categorical(keys[4], x),
    )


def products(x: Any, n: Any) -> Any:
    half, cube = n.astype(jnp.bfloat16), x.reshape(4, 6, 9)
    return (
        jnp.einsum("abc,dbc->cda", cube, cube[:3], precision="highest"),
        jnp.dot(half, half.T, preferred_element_type=jnp.float32),
        jnp.dot(*[y.astype(jnp.int8) for y in (n, n.T)], preferred_element_type="i"),
        (n > 25) @ (n > 20).T,
        jnp.outer(x[0], x[1]),
    )


def per_device(x: Any, n: Any) -> Any:
    def local(part: Any) -> Any:
        both, index = ("y", "stage"), lax.axis_index("y")
        return (
            lax.psum(part, "y") + index,
            lax.pmax(part, both) * lax.axis_index(both),
            lax.all_gather(part, both, axis=1, tiled=True)[:, index],
            lax.psum_scatter(part, both, tiled=True),
            lax.all_to_all(part, "y", 0, 1, tiled=True),
            lax.ppermute(part, "y", [(0, 2), (1, 0)]),
        )

    def summed(part: Any) -> Any:
        return lax.psum(part, "stage") * lax.axis_index("stage")

    specs: Any = {"mesh": MESH, "in_specs": P("stage", "y")}
    rows: Any = {"mesh": MESH, "in_specs": P("stage"), "out_specs": P("stage")}
    loose = NamedSharding(MESH, P(P.UNCONSTRAINED, "stage"))
    return (
        jax.shard_map(local, **specs, out_specs=P(("y", "stage")))(x),
        jax.shard_map(summed, **rows, axis_names={"stage"})(x),
        lax.with_sharding_constraint(n, loose) + 1,
    )


# The function, its arguments, the tolerance, and whether that holds for each element.
CASES: list[tuple[Callable[..., Any], tuple[Any, ...], float, bool]] = [
    (functions, (WIDE.astype(np.float32),), 1e-4, True),
    (functions, (WIDE,), 1e-11, True),
    (bits, (X, INTEGERS, EDGES.astype(np.float32) + 3), 0, True),
    (orders, (TIES, INTEGERS), 0, True),
    *(
        (function, (X, INTEGERS), 1e-5, False)
        for function in (windows, lookups, control, random, products, per_device)
    ),
]


def main() -> None:
    failures = []
    split = NamedSharding(MESH, P("stage", "y"))
    for function, arguments, tolerance, each in CASES:
        wanted = jax.jit(function)(*arguments)
        shardings = [split if x.ndim == 2 else None for x in arguments]
        texts = forms_of(jax.jit(function, keep_unused=True).lower(*arguments))
        sharded = jax.jit(function, in_shardings=shardings, keep_unused=True)
        texts["sharded"] = sharded.lower(*arguments).as_text()
        if "--record" in sys.argv:
            name = f"{function.__name__}-{arguments[0].dtype}"
            text = texts["generic" if function is orders else "sharded"]
            record(RECORDED / name, text, arguments, wanted)
        for form, text in texts.items():
            name = f"{function.__name__} of {arguments[0].dtype}, {form}"
            try:
                errors = errors_of(run(text, arguments)[0], wanted, each)
            except subprocess.CalledProcessError:
                errors = [np.inf]
            if wrong := {i: e for i, e in enumerate(errors) if e > tolerance}:
                failures.append(f"{name}: {wrong}")
    finish(failures)


if __name__ == "__main__":
    main()
