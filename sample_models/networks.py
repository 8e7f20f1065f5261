"""The PyTorch networks behind the exported samples.

decoder.onnx records line numbers of this file: run make_samples.py after editing it.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 100
POSITIONS = 64
WIDTH = 16
HEADS = 4
KV_HEADS = 2
HEAD_SIZE = WIDTH // HEADS


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.view(x.size(0), x.size(1), heads, HEAD_SIZE).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    scores = query @ key.transpose(2, 3) / math.sqrt(HEAD_SIZE) + bias
    context = (scores.softmax(-1) @ value).transpose(1, 2)
    return context.reshape(context.size(0), context.size(1), WIDTH)


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm1 = nn.LayerNorm(WIDTH)
        self.fc1 = nn.Linear(WIDTH, 3 * WIDTH)
        self.fc2 = nn.Linear(3 * WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (split_heads(linear(x), HEADS) for linear in (self.query, self.key, self.value))
        x = self.norm1(x + self.out(attend(q, k, v, bias)))
        return self.norm2(x + self.fc2(functional.gelu(self.fc1(x))))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.register_buffer("position_ids", torch.arange(POSITIONS)[None])
        self.norm = nn.LayerNorm(WIDTH)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(2))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        position_ids = self.position_ids[:, : input_ids.size(1)]
        x = self.norm(self.words(input_ids) + self.positions(position_ids))
        bias = (1.0 - attention_mask[:, None, None, :].float()) * -10_000.0
        for layer in self.layers:
            x = layer(x, bias)
        return x


class RMSNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        variance = x.pow(2).mean(-1, keepdim=True)
        return self.weight * (x * torch.rsqrt(variance + 1e-6))


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x[..., : HEAD_SIZE // 2], x[..., HEAD_SIZE // 2 :]
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def repeat_heads(x: Tensor) -> Tensor:
    batch, _, length, _ = x.shape
    groups = x[:, :, None].expand(batch, KV_HEADS, HEADS // KV_HEADS, length, HEAD_SIZE)
    return groups.reshape(batch, HEADS, length, HEAD_SIZE)


class Decoder(nn.Module):
    """One layer, because the exporter writes about half a kilobyte of metadata a node."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.register_buffer("rates", 100.0 ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))
        self.norm1, self.norm2, self.norm = RMSNorm(), RMSNorm(), RMSNorm()
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)
        self.key = nn.Linear(WIDTH, KV_HEADS * HEAD_SIZE, bias=False)
        self.value = nn.Linear(WIDTH, KV_HEADS * HEAD_SIZE, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, ids: Tensor, past_key: Tensor, past_value: Tensor) -> tuple[Tensor, ...]:
        past = past_key.size(2)
        total = past + ids.size(1)
        positions = torch.arange(past, total)[:, None]
        bias = torch.where(torch.arange(total) <= positions, 0.0, -1e9)
        angles = positions.float() * self.rates
        angles = torch.cat((angles, angles), dim=-1)
        cos, sin = angles.cos(), angles.sin()

        x = self.words(ids)
        h = self.norm1(x)
        query = rotate(split_heads(self.query(h), HEADS), cos, sin)
        key = rotate(split_heads(self.key(h), KV_HEADS), cos, sin)
        key = torch.cat((past_key, key), dim=2)
        value = torch.cat((past_value, split_heads(self.value(h), KV_HEADS)), dim=2)
        x = x + self.out(attend(query, repeat_heads(key), repeat_heads(value), bias))
        h = self.norm2(x)
        x = x + self.down(functional.silu(self.gate(h)) * self.up(h))
        return self.head(self.norm(x)), key, value


def conv_norm(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_norm(3, 8, stride=2)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.block = nn.Sequential(conv_norm(8, 8), nn.ReLU(), conv_norm(8, 8))
        self.down = conv_norm(8, 16, stride=2)
        self.fc = nn.Linear(16, 10)

    def forward(self, image: Tensor) -> Tensor:
        x = self.pool(self.stem(image).relu())
        x = (x + self.block(x)).relu()
        x = functional.adaptive_avg_pool2d(self.down(x).relu(), 1)
        return self.fc(x.view(x.size(0), -1))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.down = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(5))
        self.up = nn.ModuleList(nn.ConvTranspose2d(4, 4, 2, stride=2) for _ in range(5))
        self.merge = nn.ModuleList(nn.Conv2d(8, 4, 3, padding=1) for _ in range(5))
        self.head = nn.Conv2d(4, 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image).relu()
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(functional.max_pool2d(x, 2)).relu()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat((skips.pop(), up(x)), dim=1)).relu()
        return self.head(x)
