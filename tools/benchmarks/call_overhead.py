"""Times a call that does next to nothing to each of 300 donated leaves."""

import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp

import weft

LAYERS, CALLS, ROUNDS = 100, 200, 15


def increment(state: Any) -> Any:
    return jax.tree.map(lambda x: x + 1, state)


def seconds_of(step: Any, state: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(CALLS):
        state = step(state)
    jax.block_until_ready(state)
    return (time.perf_counter() - start) / CALLS, state


def main() -> None:
    steps = {
        "weft.jit": weft.jit(increment, donate_argnums=0),
        "jax.jit": jax.jit(increment, donate_argnums=0),
    }
    states = {
        name: [{key: jnp.zeros(4) for key in "abc"} for _ in range(LAYERS)]
        for name in steps
    }
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            seconds, states[name] = seconds_of(step, states[name])
            times[name].append(seconds)
    for name, seconds_each in times.items():
        print(
            f"A call of {name} with 300 leaves: {1e6 * statistics.median(seconds_each):.0f} us"
        )


if __name__ == "__main__":
    main()
