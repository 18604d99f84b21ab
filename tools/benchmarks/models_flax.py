"""GPT-2, ViT and ResNet-18 in Flax."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from works import RESNET_BLOCKS, Work


class Block(nnx.Module):  # type: ignore[misc]
    def __init__(self, work: Work, **usual: Any) -> None:
        first = {"kernel_init": nnx.initializers.normal(0.02), **usual}
        self.norms = nnx.List(nnx.LayerNorm(work.width, **usual) for _ in range(2))
        self.attention = nnx.MultiHeadAttention(
            work.heads, work.width, decode=False, **first
        )
        self.up = nnx.Linear(work.width, work.mlp, **first)
        self.down = nnx.Linear(work.mlp, work.width, **first)

    def __call__(self, x: Any, mask: Any) -> Any:
        x += self.attention(self.norms[0](x), mask=mask)
        return x + self.down(nnx.gelu(self.up(self.norms[1](x))))


class Gpt2(nnx.Module):  # type: ignore[misc]
    def __init__(self, work: Work, **usual: Any) -> None:
        self.tokens = nnx.Embed(work.vocabulary, work.width, **usual)
        self.positions = nnx.Embed(work.context, work.width, **usual)
        self.blocks = nnx.List(Block(work, **usual) for _ in range(work.layers))
        self.norm = nnx.LayerNorm(work.width, **usual)

    def __call__(self, tokens: Any) -> Any:
        x = self.tokens(tokens) + self.positions(jnp.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x, nnx.make_causal_mask(tokens))
        return self.tokens.attend(self.norm(x))


class ViT(nnx.Module):  # type: ignore[misc]
    def __init__(self, work: Work, **usual: Any) -> None:
        self.patches = nnx.Conv(3, work.width, (16, 16), 16, padding="VALID", **usual)
        self.token = nnx.Param(jnp.zeros((1, 1, work.width)))
        self.positions = nnx.Param(
            jnp.zeros(((work.length // 16) ** 2 + 1, work.width))
        )
        self.blocks = nnx.List(Block(work, **usual) for _ in range(work.layers))
        self.norm = nnx.LayerNorm(work.width, **usual)
        self.head = nnx.Linear(work.width, work.vocabulary, **usual)

    def __call__(self, images: Any) -> Any:
        x = self.patches(images)
        token = jnp.tile(self.token[...].astype(x.dtype), (len(x), 1, 1))
        x = jnp.concatenate([token, x.reshape(len(x), -1, x.shape[-1])], 1)
        x += self.positions[...].astype(x.dtype)
        for block in self.blocks:
            x = block(x, None)
        return self.head(self.norm(x[:, 0]))


class Normed(nnx.Module):  # type: ignore[misc]
    def __init__(
        self, inputs: int, outputs: int, side: int, stride: int, **usual: Any
    ) -> None:
        self.conv = nnx.Conv(
            inputs,
            outputs,
            (side, side),
            stride,
            padding=side // 2,
            use_bias=False,
            **usual,
        )
        self.norm = nnx.BatchNorm(outputs, **usual)

    def __call__(self, x: Any) -> Any:
        return self.norm(self.conv(x))


class Residual(nnx.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, **usual: Any) -> None:
        stride = outputs // inputs
        self.first = Normed(inputs, outputs, 3, stride, **usual)
        self.second = Normed(outputs, outputs, 3, 1, **usual)
        self.skip = Normed(inputs, outputs, 1, 2, **usual) if stride > 1 else None

    def __call__(self, x: Any) -> Any:
        y = self.second(nnx.relu(self.first(x)))
        return nnx.relu(y + (self.skip(x) if self.skip else x))


class ResNet(nnx.Module):  # type: ignore[misc]
    def __init__(self, work: Work, **usual: Any) -> None:
        self.stem = Normed(3, 64, 7, 2, **usual)
        self.blocks = nnx.List(Residual(*sizes, **usual) for sizes in RESNET_BLOCKS)
        self.head = nnx.Linear(512, work.vocabulary, **usual)

    def __call__(self, images: Any) -> Any:
        x = nnx.max_pool(nnx.relu(self.stem(images)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean((1, 2)))


MODELS = {"gpt2": Gpt2, "vit": ViT, "resnet": ResNet}
