"""Photos as PyTorch's backbones take them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from PIL import Image

# ImageNet's, for red, green and blue.
_MEAN = torch.tensor([123.675, 116.28, 103.53])
_DEVIATION = torch.tensor([58.395, 57.12, 57.375])


def decoded(paths: Iterable[str], side: int) -> torch.Tensor:
    """Returns the files' pixels, resized, as uint8 [photos, side, side, 3]."""

    def read(path: str) -> np.ndarray:
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR))

    return torch.from_numpy(np.stack([read(path) for path in paths]))


def decoded_batches(paths: Sequence[str], side: int, batch_size: int) -> Iterator[torch.Tensor]:
    """Yields the files' pixels as `decoded` gives them, a batch at a time."""
    for start in range(0, len(paths), batch_size):
        yield decoded(paths[start : start + batch_size], side)


def scaled(pixels: torch.Tensor) -> torch.Tensor:
    """Returns the pixels standardised, as [photos, 3, side, side] with channels last in memory."""
    return ((pixels - _MEAN) / _DEVIATION).permute(0, 3, 1, 2)
