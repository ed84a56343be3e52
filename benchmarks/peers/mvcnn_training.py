"""Steps of an MVCNN: one ResNet-18 for every photo, and the max over a bag's views."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import nn

from benchmarks.measuring import Work
from benchmarks.peers.photos import decoded, scaled
from benchmarks.peers.resnet import WIDTH, resnet18


def steps_on(
    photos: pd.DataFrame, batches: Sequence[Sequence[str]], side: int, precision: str
) -> Work:
    """Returns work that takes a step on each batch, which lists ids of the manifest's bags."""
    bags = {bag: decoded(paths, side) for bag, paths in photos.groupby("bag_id")["path"]}
    labels = photos.groupby("bag_id")["label"].first().astype("category").cat
    backbone = resnet18()
    head = nn.Linear(WIDTH, len(labels.categories))
    optimiser = torch.optim.AdamW([*backbone.parameters(), *head.parameters()], 3e-5, fused=True)

    def work() -> None:
        for ids in batches:
            pixels = [bags[bag] for bag in ids]
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
                embeddings = backbone(scaled(torch.cat(pixels))).float().mean(dim=(2, 3))
            by_bag = embeddings.split([len(bag) for bag in pixels])
            logits = head(torch.stack([views.amax(dim=0) for views in by_bag]))
            targets = torch.tensor(labels.codes[list(ids)].tolist())
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, targets).backward()
            optimiser.step()

    return work
