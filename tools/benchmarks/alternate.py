"""Times contenders in turn, so that a drifting machine treats them alike.

Each is a process that prints how long it took to compile, and then runs one step and
prints its loss for each line that it reads.
"""

import argparse
import ctypes.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
WARM_UP_STEPS = 2


class Contender:
    def __init__(self, name: str, command: list[str], extra: dict[str, str]) -> None:
        self.name = name
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | extra,
        )
        self.compile_seconds = self.read()
        self.seconds: list[float] = []
        self.loss = 0.0

    def read(self) -> float:
        assert self.process.stdout
        return float(self.process.stdout.readline() or sys.exit(f"{self.name} failed"))

    def step(self) -> None:
        # The last contender's threads spin for a while before they sleep.
        time.sleep(0.3)
        start = time.perf_counter()
        print(file=self.process.stdin, flush=True)
        self.loss = self.read()
        self.seconds.append(time.perf_counter() - start)


def compare(dtype: str, rounds: int, cache: str) -> None:
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal") or sys.exit("no tcmalloc")
    peer = {"LD_PRELOAD": tcmalloc, "TORCHINDUCTOR_CACHE_DIR": cache}
    torch = [sys.executable, str(HERE / "gpt2_torch.py"), dtype]
    contenders = [
        Contender("Weft", [str(HERE / "../../build/bin/bench-gpt2"), dtype], {}),
        Contender("PyTorch, eager", [*torch, "eager"], peer),
        Contender("PyTorch, compiled", [*torch, "compiled"], peer),
        Contender("JAX", [sys.executable, str(HERE / "gpt2_jax.py"), dtype], peer),
    ]
    for _ in range(WARM_UP_STEPS + rounds):
        for contender in contenders:
            contender.step()
    for contender in contenders:
        contender.process.communicate()
        timed = contender.seconds[WARM_UP_STEPS:]
        print(
            f"| {dtype} | {contender.name} | {statistics.median(timed):.2f} "
            f"| {min(timed):.2f} to {max(timed):.2f} "
            f"| {contender.compile_seconds:.1f} | {contender.loss:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["f32", "bf16"], action="append")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    print("| dtype | | Step (s) | Range (s) | Compile (s) | Last loss |")
    print("|---|---|---|---|---|---|")
    for dtype in options.dtype or ["f32", "bf16"]:
        with tempfile.TemporaryDirectory() as cache:
            compare(dtype, options.rounds, cache)


if __name__ == "__main__":
    main()
