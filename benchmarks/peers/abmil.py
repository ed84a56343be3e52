"""torchmil's attention model, cross-validated on feature bags."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn
from torchmil.models import ABMIL

_BATCH_SIZE = 16
_HIDDEN_UNITS = 256


def cross_validation(
    bags: Sequence[np.ndarray],
    positive: np.ndarray,
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
    epochs: int,
) -> Callable[[], float]:
    """Returns work that trains on each fold, and gives the mean accuracy on the held-out bags.

    Each bag is [instances, width], and `positive` is [bags] of 1 and 0. A fold is the positions of
    its training bags and of its held-out bags.
    """
    padded = nn.utils.rnn.pad_sequence([torch.tensor(bag) for bag in bags], batch_first=True)
    present = torch.arange(padded.shape[1]) < torch.tensor([[len(bag)] for bag in bags])
    labels = torch.from_numpy(positive)
    width = padded.shape[-1]

    def accuracy(train: torch.Tensor, held_out: torch.Tensor) -> float:
        deviation, mean = torch.std_mean(padded[train][present[train]], dim=0)
        features = torch.where(deviation > 0, (padded - mean) / deviation, 0)
        extractor = nn.Sequential(nn.Linear(width, _HIDDEN_UNITS), nn.ReLU(), nn.Dropout(0.5))
        model = ABMIL((width,), att_dim=64, feat_ext=extractor)
        optimiser = torch.optim.AdamW(model.parameters(), 5e-4, weight_decay=0.05, fused=True)
        for _ in range(epochs):
            for batch in train[torch.randperm(len(train))].split(_BATCH_SIZE):
                _, losses = model.compute_loss(labels[batch], features[batch], present[batch])
                (loss,) = losses.values()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
        with torch.inference_mode():
            logits = model.eval()(features[held_out], present[held_out])
        return float(((logits > 0) == labels[held_out]).float().mean())

    # The first optimiser imports a second of PyTorch's code, and imports are not timed.
    torch.optim.AdamW([nn.Parameter(torch.zeros(1))])
    tensor_folds = [(torch.from_numpy(train), torch.from_numpy(rest)) for train, rest in folds]
    return lambda: float(np.mean([accuracy(train, held_out) for train, held_out in tensor_folds]))
