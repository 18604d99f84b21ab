"""GPT-2's training step in PyTorch, for alternate.py."""

import sys
import time
from typing import Any

import torch
import torch.nn.functional as F

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 12, 768, 12, 50257, 4, 256
Params = dict[str, Any]


def create() -> Params:
    params = {
        "tokens": 0.02 * torch.randn(VOCABULARY, WIDTH),
        "positions": 0.02 * torch.randn(1024, WIDTH),
    }
    for norm in ["final", *(f"{i}.{n}" for i in range(LAYERS) for n in ("a", "m"))]:
        params[norm] = torch.ones(WIDTH)
        params[norm + ".bias"] = torch.zeros(WIDTH)
    for i in range(LAYERS):
        for name, wide, narrow in [
            ("qkv", 3, 1),
            ("out", 1, 1),
            ("up", 4, 1),
            ("down", 1, 4),
        ]:
            deviation = 0.02 / (2 * LAYERS) ** 0.5 if wide == 1 else 0.02
            params[f"{i}.{name}"] = deviation * torch.randn(
                wide * WIDTH, narrow * WIDTH
            )
            params[f"{i}.{name}.bias"] = torch.zeros(wide * WIDTH)
    return {name: value.requires_grad_() for name, value in params.items()}


def loss_of(params: Params, inputs: Any, targets: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return F.linear(x, params[name], params[name + ".bias"])

    def norm(name: str, x: Any) -> Any:
        return F.layer_norm(x, (WIDTH,), params[name], params[name + ".bias"])

    x = F.embedding(inputs, params["tokens"]) + params["positions"][:LENGTH]
    for i in range(LAYERS):
        qkv = linear(f"{i}.qkv", norm(f"{i}.a", x)).view(BATCH, LENGTH, 3, HEADS, -1)
        mixed = F.scaled_dot_product_attention(
            *qkv.permute(2, 0, 3, 1, 4), is_causal=True
        )
        x = x + linear(f"{i}.out", mixed.transpose(1, 2).reshape(x.shape))
        hidden = F.gelu(linear(f"{i}.up", norm(f"{i}.m", x)), approximate="tanh")
        x = x + linear(f"{i}.down", hidden)
    logits = F.linear(norm("final", x), params["tokens"])
    return F.cross_entropy(logits.view(-1, VOCABULARY), targets.flatten())


def main(dtype: str, mode: str) -> None:
    params = create()
    text = torch.randint(VOCABULARY, (BATCH, LENGTH + 1))
    groups = [
        {
            "params": [p for p in params.values() if p.dim() == rank],
            "weight_decay": decay,
        }
        for rank, decay in [(2, 0.1), (1, 0.0)]
    ]
    optimizer = torch.optim.AdamW(groups, lr=6e-4, betas=(0.9, 0.99), fused=True)
    forward = torch.compile(loss_of) if mode == "compiled" else loss_of

    def backward() -> Any:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bf16"):
            loss = forward(params, text[:, :-1], text[:, 1:])
        loss.backward()
        return loss

    start = time.perf_counter()
    backward()
    print(time.perf_counter() - start if mode == "compiled" else 0, flush=True)
    for _ in sys.stdin:
        loss = backward()
        torch.nn.utils.clip_grad_norm_(params.values(), 1.0)
        optimizer.step()
        print(loss.item(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
