"""ViT and ResNet-18 in PyTorch, as models_flax.py has them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from works import RESNET_BLOCKS, Work


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, work: Work) -> None:
        super().__init__()
        width, self.heads = work.width, work.heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, work.mlp),
            nn.GELU("tanh"),
            nn.Linear(work.mlp, width),
        )

    def forward(self, x: Any) -> Any:
        qkv = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(
            F.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2)
        )
        return x + self.mlp(x)


class ViT(nn.Module):  # type: ignore[misc]
    def __init__(self, work: Work) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, work.width, 16, 16)
        self.token = nn.Parameter(torch.zeros(1, 1, work.width))
        self.positions = nn.Parameter(
            torch.zeros((work.length // 16) ** 2 + 1, work.width)
        )
        self.blocks = nn.Sequential(*(Block(work) for _ in range(work.layers)))
        self.head = nn.Sequential(
            nn.LayerNorm(work.width), nn.Linear(work.width, work.vocabulary)
        )

    def forward(self, images: Any) -> Any:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.to(x.dtype).expand(len(x), -1, -1), x], 1)
        return self.head(self.blocks(x + self.positions.to(x.dtype))[:, 0])


def normed(inputs: int, outputs: int, side: int, stride: int) -> Any:
    conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.main = nn.Sequential(
            normed(inputs, outputs, 3, stride),
            nn.ReLU(True),
            normed(outputs, outputs, 3, 1),
        )
        self.skip = normed(inputs, outputs, 1, 2) if stride > 1 else nn.Identity()

    def forward(self, x: Any) -> Any:
        return F.relu(self.main(x) + self.skip(x), inplace=True)


class ImageModel:
    """Images and kernels keep their channels last, which oneDNN prefers."""

    def __init__(self, work: Work) -> None:
        network = (
            ViT(work)
            if work.design == "vit"
            else nn.Sequential(
                normed(3, 64, 7, 2),
                nn.ReLU(True),
                nn.MaxPool2d(3, 2, 1),
                *(Residual(*sizes) for sizes in RESNET_BLOCKS),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
                nn.Linear(512, work.vocabulary),
            )
        )
        self.network = network.to(memory_format=torch.channels_last)
        self.params = dict(self.network.named_parameters())

    def loss(self, images: Any, labels: Any) -> Any:
        return F.cross_entropy(self.network(images), labels)
