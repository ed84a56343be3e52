"""A frozen ResNet-18 and a logistic regression, on the features that `quick` gives its head."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.manifests import read_manifest
from benchmarks.measuring import Work
from benchmarks.peers.photos import decoded_batches
from benchmarks.peers.resnet import resnet18

_BATCH_SIZE = 40
# The weight of each view's mean, beside the mean of all of a bag's photos.
_VIEW_WEIGHT = 0.4
_INVERSE_PENALTY = 30


def train_and_predict(manifest: Path, unseen: Path, out: Path, side: int, precision: str) -> Work:
    """Returns work that learns from `manifest`, and writes the answers for `unseen` to `out`."""
    dtype = getattr(torch, precision)
    net = resnet18().to(dtype)
    lower_stages = net[:-1]
    last_stage = net[-1]

    @torch.inference_mode()
    def embed(paths: pd.Series) -> np.ndarray:
        """Returns [photos, width]: the means of the last two stages' maps, side by side."""
        batches = []
        for pixels in decoded_batches(list(paths), side, _BATCH_SIZE):
            middle = lower_stages(pixels.to(dtype))
            means = [maps.float().mean(dim=(2, 3)) for maps in (last_stage(middle), middle)]
            batches.append(torch.cat(means, dim=1))
        return torch.cat(batches).numpy()

    def work() -> None:
        known = read_manifest(manifest).query("split != 'test'")
        new = read_manifest(unseen)
        features = embed(known["path"])
        mean = features.mean(axis=0)
        deviation = features.std(axis=0)
        gain = 1 / (deviation + deviation.mean())

        def by_bag(photos: pd.DataFrame, embeddings: np.ndarray) -> pd.DataFrame:
            """Returns a row a bag: the mean of its unit embeddings, and that of each view."""
            places = pd.MultiIndex.from_frame(photos[["bag_id", "sub_bag"]])
            by_photo = pd.DataFrame(normalize((embeddings - mean) * gain), places)
            by_view = by_photo.groupby(level=["bag_id", "sub_bag"]).mean().unstack(fill_value=0)
            overall = by_photo.groupby(level="bag_id").mean()
            return pd.concat([overall, _VIEW_WEIGHT * by_view], axis=1)

        model = LogisticRegression(C=_INVERSE_PENALTY, max_iter=300)
        model.fit(by_bag(known, features).to_numpy(), known.groupby("bag_id")["label"].first())
        bags = by_bag(new, embed(new["path"]))
        answers = {"bag_id": bags.index, "label": model.predict(bags.to_numpy())}
        pd.DataFrame(answers).to_csv(out, index=False)

    return work
