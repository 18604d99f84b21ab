"""A training step in PyTorch, for alternate.py."""

import json
import sys
import time
from typing import Any

import torch
import torch.nn.functional as F
from vision_torch import ImageModel
from works import Work, buckets_of, serve


class Model:
    router_loss: Any

    def __init__(self, work: Work) -> None:
        self.work = work
        self.params: dict[str, Any] = {}
        for name, shape in work.shapes().items():
            if len(shape) == 2:
                # PyTorch keeps a layer's outputs in the first dimension.
                is_table = name.endswith(("tokens", "positions", "buckets"))
                value = torch.empty(shape if is_table else shape[::-1])
                value.normal_(std=work.deviation(name))
            else:
                value = torch.full(shape, 0.0 if name.endswith("bias") else 1.0)
            self.params[name] = value.requires_grad_()
        half = work.head_size // 2
        speeds = 500000 ** (-torch.arange(half) / half)
        angles = torch.arange(work.length)[:, None] * speeds
        self.cos, self.sin = angles.cos(), angles.sin()
        if work.design == "t5":
            self.buckets = {
                "encoder": torch.tensor(buckets_of(work.length, False)),
                "decoder": torch.tensor(buckets_of(work.targets, True)),
            }

    def linear(self, name: str, x: Any) -> Any:
        return F.linear(x, self.params[name], self.params.get(name + ".bias"))

    def norm(self, name: str, x: Any) -> Any:
        scale, bias = self.params[name + ".norm"], self.params.get(name + ".norm.bias")
        if self.work.design == "gpt2":
            return F.layer_norm(x, scale.shape, scale, bias)
        return F.rms_norm(x, scale.shape, scale, 1e-5)

    def drop(self, x: Any) -> Any:
        return F.dropout(x, self.work.dropout) if self.work.dropout else x

    def heads(self, name: str, x: Any) -> Any:
        return self.linear(name, x).unflatten(2, (-1, self.work.head_size))

    def turn(self, x: Any) -> Any:
        a, b = x.chunk(2, -1)
        turned = [a * self.cos - b * self.sin, b * self.cos + a * self.sin]
        return torch.cat(turned, -1).to(x.dtype)

    def attend(self, name: str, parts: Any, **options: Any) -> Any:
        work = self.work
        q, k, v = (part.transpose(1, 2) for part in parts)
        if work.design in ("llama", "mixtral"):
            q, k = self.turn(q), self.turn(k)
        mixed = F.scaled_dot_product_attention(
            *(q, k, v),
            dropout_p=work.dropout,
            scale=1 if work.design == "t5" else None,
            enable_gqa=work.key_heads < work.heads,
            **options,
        )
        return self.drop(self.linear(name + ".out", mixed.transpose(1, 2).flatten(2)))

    def mlp(self, name: str, x: Any) -> Any:
        hidden = self.linear(name + ".up", x)
        if self.work.design == "gpt2":
            hidden = F.gelu(hidden, approximate="tanh")
        elif self.work.design in ("llama", "mixtral"):
            hidden = F.silu(self.linear(name + ".gate", x)) * hidden
        else:
            hidden = self.drop(F.relu(hidden))
        return self.drop(self.linear(name + ".down", hidden))

    def experts(self, name: str, x: Any) -> Any:
        """A loop over the experts, as in Transformers' Mixtral."""
        count, rows = self.work.experts, x.flatten(0, 1)
        shares = self.linear(name + ".router", x).float().softmax(-1)
        gates, choices = shares.flatten(0, 1).topk(2)
        gates = gates / gates.sum(-1, keepdim=True)
        chosen = F.one_hot(choices, count).view(len(x), -1, count).float().mean(1)
        balance = count * (chosen * shares.mean(1)).sum(-1).mean()
        self.router_loss = self.router_loss + 0.01 / self.work.layers * balance
        total = torch.zeros_like(rows)
        for expert in range(count):
            tokens, places = torch.where(choices == expert)
            y = self.mlp(f"{name}.expert{expert}", rows[tokens])
            total.index_add_(0, tokens, y * gates[tokens, places, None])
        return total.view_as(x)

    def stack(self, stack: str, tokens: Any, encoded: Any = None) -> Any:
        work = self.work
        x = self.drop(F.embedding(tokens, self.params["tokens"]))
        options: dict[str, Any] = {"is_causal": True}
        if work.design == "gpt2":
            x = x + self.params["positions"][: work.length]
        if work.design == "t5":
            bias = F.embedding(self.buckets[stack], self.params[stack + ".buckets"])
            bias = bias.permute(2, 0, 1)[None]
            if stack == "decoder":
                bias = bias + torch.full(bias.shape[2:], -torch.inf).triu(1)
            options = {"attn_mask": bias}
        for layer in (f"{stack}.{i}" for i in range(work.layers)):
            qkv = self.heads(layer + ".self.qkv", self.norm(layer + ".self", x))
            parts = qkv.split([work.heads, work.key_heads, work.key_heads], 2)
            x = x + self.attend(layer + ".self", parts, **options)
            if encoded is not None:
                q = self.heads(layer + ".cross.q", self.norm(layer + ".cross", x))
                kv = self.heads(layer + ".cross.kv", encoded).chunk(2, 2)
                x = x + self.attend(layer + ".cross", [q, *kv])
            mlp = self.experts if work.experts else self.mlp
            x = x + mlp(layer + ".mlp", self.norm(layer + ".mlp", x))
        return self.drop(self.norm(stack, x))

    def loss(self, inputs: Any, targets: Any) -> Any:
        self.router_loss = 0
        if self.work.design == "t5":
            late = F.pad(targets[:, :-1], (1, 0))
            x = self.stack("decoder", late, self.stack("encoder", inputs))
            x = x * self.work.width**-0.5
        else:
            x = self.stack("decoder", inputs)
        logits = self.linear("head" if "head" in self.params else "tokens", x)
        return (
            F.cross_entropy(logits.flatten(0, 1), targets.flatten()) + self.router_loss
        )


def main(description: str, mode: str) -> None:
    work = Work(**json.loads(description))
    torch.set_default_device(work.target)
    model = ImageModel(work) if work.takes_images else Model(work)
    params = list(model.params.values())
    inputs = torch.randint(work.vocabulary, (work.batch, work.length))
    targets = torch.randint(work.vocabulary, (work.batch, work.targets or work.length))
    if work.takes_images:
        inputs = torch.randn(work.batch, work.length, work.length, 3).movedim(3, 1)
        targets = targets[:, 0]
    groups = [
        {
            "params": [p for p in params if (p.dim() > 1) == decays],
            "weight_decay": decay,
        }
        for decays, decay in [(True, 0.1), (False, 0.0)]
    ]
    optimizer = torch.optim.AdamW(groups, lr=6e-4, betas=(0.9, 0.99), fused=True)
    forward = torch.compile(model.loss) if mode == "compiled" else model.loss

    def backward() -> Any:
        optimizer.zero_grad()
        with torch.autocast(work.target, torch.bfloat16, enabled=work.dtype == "bf16"):
            loss = forward(inputs, targets)
        loss.backward()
        return loss

    def step() -> float:
        loss = backward()
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step()
        return float(loss.item())

    start = time.perf_counter()
    backward()
    seconds = time.perf_counter() - start if mode == "compiled" else 0
    serve(seconds, sum(p.numel() for p in params), step)


if __name__ == "__main__":
    main(*sys.argv[1:])
