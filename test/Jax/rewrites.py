"""Checks that a stock Flax step gets merged projections and a chunked loss."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from bridge import BIN

WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 512, 8, 50257, 32, 512


class Transformer(nn.Module):  # type: ignore[misc]
    dtype: Any

    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, tokens: Any) -> Any:
        def norm(x: Any) -> Any:
            return nn.LayerNorm(dtype=self.dtype)(x)

        table = nn.Embed(VOCABULARY, WIDTH, dtype=self.dtype)
        x, mask = table(tokens), nn.make_causal_mask(tokens)
        x += nn.MultiHeadAttention(HEADS, dtype=self.dtype)(norm(x), mask=mask)
        hidden = nn.gelu(nn.Dense(4 * WIDTH, dtype=self.dtype)(norm(x)))
        x += nn.Dense(WIDTH, dtype=self.dtype)(hidden)
        return table.attend(norm(x)).astype(jnp.float32)


def lowered_step(dtype: Any) -> str:
    model, optimizer = Transformer(dtype), optax.adamw(1e-3)

    def loss(params: Any, tokens: Any) -> Any:
        logits, labels = model.apply(params, tokens[:, :-1]), tokens[:, 1:]
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def step(state: Any, tokens: Any) -> Any:
        params, moments = state
        value, gradients = jax.value_and_grad(loss)(params, tokens)
        updates, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, updates), moments), value

    tokens = jax.ShapeDtypeStruct((BATCH, LENGTH + 1), jnp.int32)
    params = jax.eval_shape(model.init, jax.random.key(0), tokens)
    state = (params, jax.eval_shape(optimizer.init, params))
    return str(jax.jit(step, donate_argnums=0).lower(state, tokens).as_text())


def matmuls_of(text: str) -> list[tuple[int, ...]]:
    """The sizes m, n and k of each matmul in a plan for one H100."""
    with tempfile.TemporaryDirectory() as folder:
        here = Path(folder)
        (here / "step.mlir").write_text(text)
        flags = ["--target=cuda", "--topology=h100-1", "--report=plan.txt"]
        command = [str(BIN.resolve() / "weft-compile"), "step.mlir", *flags]
        subprocess.run(command, cwd=here, check=True)
        report = (here / "plan.txt").read_text()
    found = re.findall(r"m=(\d+) n=(\d+) k=(\d+)", report)
    return [tuple(map(int, sizes)) for sizes in found]


def main() -> None:
    for dtype in (jnp.float32, jnp.bfloat16):
        matmuls, tokens = matmuls_of(lowered_step(dtype)), BATCH * LENGTH
        merged = sum(3 * WIDTH in sizes for sizes in matmuls)
        of_logits = [sizes for sizes in matmuls if max(sizes) >= VOCABULARY]
        print(f"{dtype.dtype}: {merged} merged matmuls, {len(of_logits)} of logits")
        if merged == 0:
            sys.exit("expected q, k and v to merge")
        if len(of_logits) < 6 or any(tokens in sizes for sizes in of_logits):
            sys.exit("expected the logits in chunks")


if __name__ == "__main__":
    main()
