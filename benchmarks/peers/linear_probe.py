"""A frozen backbone and a logistic regression, on the features that `quick` gives its head."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.manifests import read_manifest
from benchmarks.measuring import Work
from benchmarks.peers.photos import decoded_batches
from benchmarks.peers.resnet import resnet18_features
from benchmarks.peers.siglip import siglip_features

# Each backbone's features, and the size of batch at which it is quickest.
_BACKBONES = {"resnet18": (resnet18_features, 40), "siglip2_base": (siglip_features, 8)}
# The weight of each view's mean, beside the mean of all of a bag's photos.
_VIEW_WEIGHT = 0.4
_INVERSE_PENALTY = 30


def train_and_predict(
    manifest: Path, unseen: Path, out: Path, backbone: str, side: int, precision: str
) -> Work:
    """Returns work that learns from `manifest`, and writes the answers for `unseen` to `out`."""
    load_backbone, batch_size = _BACKBONES[backbone]
    features_of = load_backbone(getattr(torch, precision))

    @torch.inference_mode()
    def embed(paths: pd.Series) -> np.ndarray:
        """Returns the photos' features [photos, width]."""
        batches = decoded_batches(list(paths), side, batch_size)
        return torch.cat([features_of(pixels) for pixels in batches]).numpy()

    def work() -> None:
        known = read_manifest(manifest).query("split != 'test'")
        new = read_manifest(unseen)
        features = embed(known["path"])
        mean = features.mean(axis=0)
        deviation = features.std(axis=0)
        gain = 1 / (deviation + deviation.mean())

        def by_bag(photos: pd.DataFrame, embeddings: np.ndarray) -> pd.DataFrame:
            """Returns a row a bag: the mean of its unit embeddings, and that of any view."""
            by_photo = pd.DataFrame(normalize((embeddings - mean) * gain), photos.index)
            overall = by_photo.groupby(photos["bag_id"]).mean()
            if "sub_bag" not in photos:
                return overall
            by_view = by_photo.groupby([photos["bag_id"], photos["sub_bag"]]).mean()
            return pd.concat([overall, _VIEW_WEIGHT * by_view.unstack(fill_value=0)], axis=1)

        model = LogisticRegression(C=_INVERSE_PENALTY, max_iter=300)
        model.fit(by_bag(known, features).to_numpy(), known.groupby("bag_id")["label"].first())
        bags = by_bag(new, embed(new["path"]))
        answers = {"bag_id": bags.index, "label": model.predict(bags.to_numpy())}
        pd.DataFrame(answers).to_csv(out, index=False)

    return work
