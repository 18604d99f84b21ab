"""Runs what JAX has lowered through weft-compile and weft-run."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import load_file, save_file

BIN = Path(__file__).parent / "../../build/bin"


def forms_of(lowered: Any) -> dict[str, str]:
    operation = lowered.compiler_ir().operation
    return {
        "plain": lowered.as_text(),
        "located": lowered.as_text(debug_info=True),
        "generic": operation.get_asm(print_generic_op_form=True),
    }


def named(prefix: str, tree: Any) -> dict[str, Any]:
    leaves = enumerate(jax.tree.leaves(tree))
    return {f"{prefix}{i}": np.array(leaf, order="C") for i, leaf in leaves}


def record(path: Path, text: str, arguments: Any, results: Any) -> None:
    path.with_suffix(".stablehlo").write_text(text)
    tensors = named("arg", arguments) | named("result", results)
    save_file(tensors, path.with_suffix(".safetensors"))


def run(text: str, arguments: Any) -> tuple[list[Any], Any]:
    """Returns the leaves of the result, and the plan."""
    with tempfile.TemporaryDirectory() as folder:
        here = Path(folder)
        (here / "step.mlir").write_text(text)
        save_file(named("arg", arguments), here / "in")
        for tool, *flags in [
            ["weft-compile", "step.mlir", "-o", "step.weft", "--report=plan.json"],
            ["weft-run", "step.weft", "--inputs=in", "--outputs=out"],
        ]:
            subprocess.run([BIN.resolve() / tool, *flags], cwd=here, check=True)
        outputs = load_file(here / "out")
        plan = json.loads((here / "plan.json").read_text())
    return [outputs[f"result{i}"] for i in range(len(outputs))], plan


def error_of(found: Any, wanted: Any, each: bool) -> float:
    """Relative to each element, or else to the largest."""
    wanted = np.asarray(wanted)
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        return math.inf
    if wanted.dtype.kind in "biu":
        return 0 if np.array_equal(found, wanted) else math.inf
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    finite = np.isfinite(wanted)
    if not np.array_equal(found[~finite], wanted[~finite], equal_nan=True):
        return math.inf
    sizes = np.abs(wanted[finite])
    scale = np.maximum(sizes if each else sizes.max(initial=0), 1e-30)
    errors = np.abs(found[finite] - wanted[finite]) / scale
    return float(np.nan_to_num(errors, nan=math.inf).max(initial=0))


def errors_of(found: list[Any], wanted: Any, each: bool = False) -> list[float]:
    pairs = zip(found, jax.tree.leaves(wanted), strict=True)
    return [error_of(a, b, each) for a, b in pairs]


def finish(failures: list[str]) -> None:
    sys.exit("\n".join(["these differ from JAX:", *failures]) if failures else 0)
