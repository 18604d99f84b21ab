"""The docs' examples train."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import weft

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def test_readme():
    assert runpy.run_path(f"{EXAMPLES}/readme.py")["loss"] < 0.01


def test_training_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    example = runpy.run_path(f"{EXAMPLES}/jax_training.py")
    params, step = example["params"], jax.jit(example["train_step"])
    state = {"params": params, "moments": example["adamw"].init(params)}
    for number in [*range(100), *range(100)]:
        state, loss = step(state, example["batch_of"](number))
    assert float(example["loss"]) == pytest.approx(float(loss), abs=1e-4)
    assert weft.saved_steps(tmp_path) == [50, 100]


def test_a_lowered_step_is_a_file_for_the_tools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(f"{EXAMPLES}/save_step.py")
    tool = Path(weft.__file__).parents[2] / "bin/weft-compile"
    subprocess.run(
        [tool, "step.mlir", "--topology=h100-1", "--report=plan.json"], check=True
    )
    inputs = json.loads(Path("plan.json").read_text())["inputs"]
    assert (inputs[0]["name"], inputs[0]["path"]) == ("arg0", "state.w")
