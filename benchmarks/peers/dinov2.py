"""DINOv2-small from files to embeddings, with PyTorch's fused attention and our joined products.

Its weights are random, which changes no timing.
"""

from collections.abc import Sequence

import torch
from torch import nn

from benchmarks.measuring import Work
from benchmarks.peers.photos import decoded_batches, scaled

_WIDTH = 384
_HEADS = 6
_DEPTH = 12
_PATCH = 14
_BATCH_SIZE = 16


class _Block(nn.Module):
    """A transformer block. Its norms' scales are taken as folded into the products after them."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH, elementwise_affine=False)
        self.query_key_value = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.output = nn.Linear(_WIDTH, _WIDTH)
        self.feed_forward = nn.Sequential(
            self.norm, nn.Linear(_WIDTH, 4 * _WIDTH), nn.GELU(), nn.Linear(4 * _WIDTH, _WIDTH)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Takes [photos, tokens, width] to the same shape."""
        joined = self.query_key_value(self.norm(tokens)).unflatten(-1, (3, _HEADS, -1))
        query, key, value = joined.permute(2, 0, 3, 1, 4)  # Each is [photos, heads, tokens, width].
        mixed = nn.functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.output(mixed.transpose(1, 2).flatten(2))
        return tokens + self.feed_forward(tokens)


def embeddings_of(paths: Sequence[str], side: int, precision: str) -> Work:
    """Returns work that decodes the files and embeds them."""
    dtype = getattr(torch, precision)
    patches = nn.Conv2d(3, _WIDTH, _PATCH, _PATCH).to(dtype)
    blocks = nn.Sequential(*(_Block() for _ in range(_DEPTH)), nn.LayerNorm(_WIDTH)).to(dtype)
    positions = torch.randn((side // _PATCH) ** 2 + 1, _WIDTH, dtype=dtype)

    @torch.inference_mode()
    def work() -> None:
        for pixels in decoded_batches(paths, side, _BATCH_SIZE):
            patch_tokens = patches(scaled(pixels).to(dtype)).flatten(2).transpose(1, 2)
            tokens = nn.functional.pad(patch_tokens, (0, 0, 1, 0))  # The class token comes first.
            blocks(tokens + positions).mean(dim=1)

    return work
