"""DINOv2-small from files to embeddings, with PyTorch's fused attention and our joined products.

Its weights are random, which changes no timing.
"""

from collections.abc import Sequence

import torch
from torch import nn

from benchmarks.peers.photos import decoded, scaled
from benchmarks.timing import Work

_WIDTH, _HEADS, _DEPTH, _PATCH, _BATCH_SIZE = 384, 6, 12, 14, 16


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH, elementwise_affine=False)
        self.inputs, self.output = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        up, down = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)
        self.hidden = nn.Sequential(self.norm, up, nn.GELU(), down)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        parts = self.inputs(self.norm(tokens)).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts)
        tokens = tokens + self.output(mixed.transpose(1, 2).flatten(2))
        return tokens + self.hidden(tokens)


def embeddings_of(paths: Sequence[str], side: int, precision: str) -> Work:
    dtype = getattr(torch, precision)
    patches = nn.Conv2d(3, _WIDTH, _PATCH, _PATCH).to(dtype)
    blocks = nn.Sequential(*(_Block() for _ in range(_DEPTH)), nn.LayerNorm(_WIDTH)).to(dtype)
    positions = torch.randn((side // _PATCH) ** 2 + 1, _WIDTH, dtype=dtype)

    @torch.inference_mode()
    def work() -> None:
        for at in range(0, len(paths), _BATCH_SIZE):
            pixels = scaled(decoded(paths[at : at + _BATCH_SIZE], side)).to(dtype)
            tokens = nn.functional.pad(patches(pixels).flatten(2).transpose(1, 2), (0, 0, 1, 0))
            blocks(tokens + positions).mean(dim=1)

    return work
