"""MIML-FCN's head: one layer pair, the global max and the square loss.

As with ours, only the instances that win a label get a backward pass.
"""

from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.measuring import Work


def step_on(features: np.ndarray, targets: np.ndarray, filters: int, precision: str) -> Work:
    """Returns work that takes one training step on all the bags.

    `features` is [bags, instances, width], and `targets` [bags, classes] of 1 and 0.
    """
    inputs = torch.from_numpy(features).to(getattr(torch, precision))
    signs = 2 * torch.from_numpy(targets) - 1
    head = nn.Sequential(
        nn.Linear(inputs.shape[-1], filters),
        nn.ReLU(inplace=True),
        nn.Linear(filters, signs.shape[-1]),
    )
    optimiser = torch.optim.AdamW(head.parameters(), 3e-4, fused=True)
    is_mixed = precision == "bfloat16"

    def work() -> None:
        autocast = partial(torch.autocast, "cpu", torch.bfloat16, enabled=is_mixed)
        with torch.no_grad(), autocast():
            winners = head(inputs).argmax(dim=1)  # [bags, classes]
        with autocast():
            winning_inputs = inputs[torch.arange(len(inputs))[:, None], winners]
            # Each class takes the score of its own winner.
            maxima = head(winning_inputs).diagonal(dim1=1, dim2=2)
        optimiser.zero_grad()
        (maxima.float() - signs).square().sum(dim=1).mean().backward()
        optimiser.step()

    return work
