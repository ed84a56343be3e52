"""A frozen ResNet-18 and a logistic regression, on the features that `quick` gives its head."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.manifests import read_manifest
from benchmarks.peers.photos import decoded, scaled
from benchmarks.peers.resnet import resnet18
from benchmarks.timing import Work

_BATCH_SIZE, _VIEW_WEIGHT, _INVERSE_PENALTY = 40, 0.4, 30


def train_and_predict(manifest: Path, unseen: Path, out: Path, side: int, precision: str) -> Work:
    dtype = getattr(torch, precision)
    net = resnet18().to(dtype)
    lower, top = net[:-1], net[-1]

    @torch.inference_mode()
    def embedded(paths: pd.Series) -> np.ndarray:
        parts = []
        for at in range(0, len(paths), _BATCH_SIZE):
            middle = lower(scaled(decoded(paths.iloc[at : at + _BATCH_SIZE], side)).to(dtype))
            parts.append(torch.cat([m.float().mean(dim=(2, 3)) for m in (top(middle), middle)], 1))
        return torch.cat(parts).numpy()

    def work() -> None:
        known, new = read_manifest(manifest).query("split != 'test'"), read_manifest(unseen)
        features = embedded(known["path"])
        mean, deviation = features.mean(axis=0), features.std(axis=0)
        gain = 1 / (deviation + deviation.mean())

        def by_bag(photos: pd.DataFrame, own: np.ndarray) -> pd.DataFrame:
            places = pd.MultiIndex.from_frame(photos[["bag_id", "sub_bag"]])
            each = pd.DataFrame(normalize((own - mean) * gain), places)
            by_view = each.groupby(level=[0, 1]).mean().unstack(fill_value=0)
            return pd.concat([each.groupby(level=0).mean(), _VIEW_WEIGHT * by_view], axis=1)

        model = LogisticRegression(C=_INVERSE_PENALTY, max_iter=300)
        model.fit(by_bag(known, features).to_numpy(), known.groupby("bag_id")["label"].first())
        bags = by_bag(new, embedded(new["path"]))
        answers = {"bag_id": bags.index, "label": model.predict(bags.to_numpy())}
        pd.DataFrame(answers).to_csv(out, index=False)

    return work
