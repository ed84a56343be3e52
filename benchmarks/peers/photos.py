"""Photos as PyTorch's backbones take them."""

from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image

_MEAN = torch.tensor([123.675, 116.28, 103.53])
_DEVIATION = torch.tensor([58.395, 57.12, 57.375])


def decoded(paths: Iterable[str], side: int) -> torch.Tensor:
    """uint8 [photos, side, side, 3]."""

    def one(path: str) -> np.ndarray:
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR))

    return torch.from_numpy(np.stack([one(path) for path in paths]))


def scaled(pixels: torch.Tensor) -> torch.Tensor:
    """[photos, 3, side, side], which lies in memory with its channels last."""
    return ((pixels - _MEAN) / _DEVIATION).permute(0, 3, 1, 2)
