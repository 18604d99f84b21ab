"""Times calls that do next to nothing with a state of 300 donated leaves."""

import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp

import weft

LAYERS, CALLS, ROUNDS = 100, 200, 15


def one_kernel(state: Any) -> Any:
    state[0]["a"] += 1
    return state


def a_kernel_for_each_leaf(state: Any) -> Any:
    return jax.tree.map(lambda x: x + 1, state)


class Loop:
    def __init__(self, step: Any) -> None:
        self.step = step
        self.state = [{key: jnp.zeros(4) for key in "abc"} for _ in range(LAYERS)]
        self.seconds: list[float] = []

    def time_calls(self) -> None:
        start = time.perf_counter()
        for _ in range(CALLS):
            self.state = self.step(self.state)
        jax.block_until_ready(self.state)
        self.seconds.append((time.perf_counter() - start) / CALLS)


def main() -> None:
    loops = {
        f"{module.__name__}.jit, {step.__name__.replace('_', ' ')}": Loop(
            module.jit(step, donate_argnums=0)
        )
        for step in (one_kernel, a_kernel_for_each_leaf)
        for module in (weft, jax)
    }
    for _ in range(ROUNDS):
        for loop in loops.values():
            loop.time_calls()
    for name, loop in loops.items():
        print(f"300 leaves, {name}: {1e6 * statistics.median(loop.seconds):.0f} us")


if __name__ == "__main__":
    main()
