"""The best predicted step with a model's rules, beside that with none."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from step_flax import training
from works import WORKS

import weft

TRAIN = str(Path(__file__).parent / "../../build/bin/weft-train")
TOPOLOGIES = ["h100-8", "h100-64", "tpu-v4-64"]
MODELS = [
    "gpt2 --batch=512 --seq=1024",
    "llama3-8b --seq=2048",
    "t5-base --batch=256",
    "mixtral-8x7b --layers=4 --seq=2048",
    "resnet-18",
]
IMAGES = 2048


def search_preset(model: str, topology: str, automatic: bool) -> float:
    flags = f"--model={model} --dtype=bf16 --mesh=auto --layouts=1 --dry-run".split()
    flags += ["--shardings=auto", "--remat=auto"] if automatic else []
    with tempfile.NamedTemporaryFile(suffix=".json") as report:
        command = [TRAIN, *flags, f"--topology={topology}", f"--report={report.name}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        plan = json.loads(Path(report.name).read_text())
    return float(plan["predicted_step_seconds"])


def search_flax(model: str, topology: str, automatic: bool) -> float:
    work = WORKS[model]
    train, state = training(work)
    images = jax.ShapeDtypeStruct((IMAGES, work.length, work.length, 3), jnp.float32)
    labels = jax.ShapeDtypeStruct((IMAGES,), jnp.int32)
    rules = {} if automatic else {"*.conv.kernel*": (None, None, None, "tensor")}
    step = weft.jit(train, donate_argnums=0, batch_argnums=(1, 2), rules=rules)
    axes = None if automatic else ("data", "tensor")
    ranking = step.search(
        state, images, labels, topology=topology, axes=axes, keep=1, progress=len
    )
    return float(ranking.best[0].plan.report["predicted_step_seconds"])


def main(names: list[str]) -> None:
    print("| Model |", " | ".join(TOPOLOGIES), "|\n|---|---|---|---|")
    for model in MODELS:
        if names and model.split()[0] not in names:
            continue
        search = search_flax if model in WORKS else search_preset
        cells = [
            ", ".join(f"{1000 * search(model, t, auto):.4g}" for auto in (False, True))
            for t in TOPOLOGIES
        ]
        print(f"| {model} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
