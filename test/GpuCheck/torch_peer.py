"""Times PyTorch, eagerly and in bf16, on the "time" lines of a list of cases."""

import sys
import time
from collections.abc import Callable

import torch
from torch.nn import functional

Work = Callable[[], object]


def operand(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def matmul(m: int, n: int, k: int) -> Work:
    a, b = operand(m, k), operand(k, n)
    return lambda: a @ b


def attention(batch: int, length: int, heads: int, size: int, gradient: int) -> Work:
    inputs = [
        operand(batch, heads, length, size).requires_grad_(bool(gradient))
        for _ in range(3)
    ]

    def work() -> object:
        out = functional.scaled_dot_product_attention(*inputs, is_causal=True)
        return torch.autograd.grad(out, inputs, inputs[0]) if gradient else out

    return work


def seconds_for(work: Work, rounds: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(rounds):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / rounds


def main() -> None:
    kinds: dict[str, Callable[..., Work]] = {"matmul": matmul, "attention": attention}
    with open(sys.argv[1]) as cases:
        for action, name, flops in map(str.split, cases):
            if action == "time":
                kind, *sizes = name.split("-")
                work = kinds[kind](*map(int, sizes))
                seconds_for(work, 3)
                seconds = seconds_for(work, 20)
                print(
                    f"{name:<40} PyTorch  {1e3 * seconds:9.3f} ms {float(flops) / seconds / 1e12:7.1f} TFLOP/s"
                )


if __name__ == "__main__":
    main()
