"""Times whole training steps on one GPU, beside torch.compile and JAX.

Each contender has the GPU to itself, since two large steps do not fit at once.
"""

import argparse
import importlib.util
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from contender import Contender
from works import Work

HERE = Path(__file__).parent
STEPS = {
    "gpt2": Work("gpt2", 12, 768, 12, 12, 3072, 50304, 1024, 16, 1024, biases=True),
    "llama-1b": Work("llama", 16, 2048, 32, 8, 8192, 128256, 4096, 2, 4096),
    "rehearsal": Work("gpt2", 1, 16, 1, 1, 32, 32, 8, 1, 8),
}
# Each peer's module, script and mode.
PEERS = {
    "torch.compile": ("torch", "step_torch.py", ["compiled"]),
    "JAX": ("optax", "step_jax.py", []),
}
ROUNDS, REPEATS = 3, 5


def seconds_of(name: str, command: list[str]) -> float:
    contender = Contender(name, command, {})
    contender.step(REPEATS)
    contender.seconds.clear()
    for _ in range(ROUNDS):
        contender.step(REPEATS)
    contender.process.communicate()
    return contender.median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    work = replace(STEPS[options.step], dtype="bf16", target=options.target)
    description = json.dumps(asdict(work))

    def report(name: str, seconds: float, note: str = "") -> None:
        rate = work.operations() / seconds / 1e12
        figures = f"{1e3 * seconds:9.3f} ms {rate:7.1f} TFLOP/s"
        print(f"{options.step:<12} {name:<14} {figures}{note}", flush=True)

    # Only Weft gets the packed libraries, which might not suit the peers.
    weft = seconds_of("Weft", [str(HERE / "run"), "--", "bench-step", description, ""])
    report("Weft", weft)
    for name, (module, script, mode) in PEERS.items():
        if importlib.util.find_spec(module) is None:
            print(f"{options.step:<12} {name:<14} skipped: {module} is not installed")
            continue
        command = [sys.executable, str(HERE / script), description, *mode]
        seconds = seconds_of(name, command)
        report(name, seconds, f", {seconds / weft:.2f} times Weft's")


if __name__ == "__main__":
    main()
