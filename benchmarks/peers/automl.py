"""AutoGluon on Listings, with a frozen DINOv2 and our stacking of a linear probe.

Run it in an environment of its own, since AutoGluon pins other versions than nested-mil.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from autogluon.tabular import TabularPredictor
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GroupKFold, PredefinedSplit, cross_val_predict
from sklearn.preprocessing import normalize
from transformers import AutoModel

from benchmarks.manifests import read_manifest
from benchmarks.peers.photos import decoded_batches, scaled

_COLUMNS = [
    "title",
    "location",
    "guests",
    "beds",
    "bedrooms",
    "bathrooms",
    "amenities",
    "cleanliness",
    "value_rating",
]
_BATCH_SIZE = 16
_PRINCIPAL_COMPONENTS = 32
_FOLDS = 5
# The test of further stack levels and the start of Ray would take much of the minutes left.
_SETTINGS = {
    "presets": "best_quality",
    "dynamic_stacking": False,
    "num_stack_levels": 0,
    "ag_args_ensemble": {"fold_fitting_strategy": "sequential_local"},
}


def main() -> None:
    """Embeds the photos once, and prints the test figure of a predictor for each target."""
    parser = argparse.ArgumentParser("python -m benchmarks.peers.automl", description=__doc__)
    parser.add_argument("data", type=Path, help="has manifest.csv and cases.csv")
    parser.add_argument("--backbone", default="facebook/dinov2-base")
    parser.add_argument("--image_size", type=int, default=168)
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--minutes", type=float, default=15, help="a target, the backbone included")
    arguments = parser.parse_args()
    cases = pd.read_csv(arguments.data / "cases.csv", dtype={"bag_id": str}).set_index("bag_id")
    photos = read_manifest(arguments.data / "manifest.csv").set_index("bag_id")
    paths = list(photos["path"])
    model = AutoModel.from_pretrained(arguments.backbone, dtype=getattr(torch, arguments.precision))

    started = time.monotonic()
    features = pd.DataFrame(_embed(model, paths, arguments.image_size), photos.index)
    is_known = cases["split"] != "test"
    by_case = _pool_by_case(features, cases.index[is_known]).loc[cases.index]
    backbone_seconds = time.monotonic() - started
    print(f"The backbone took {backbone_seconds:.0f} s, which both targets are charged.")

    for name, target, probe, score in (
        ("category", cases["category"], LogisticRegressionCV(Cs=[3, 30, 300]), accuracy_score),
        ("price", np.log1p(cases["price"]), RidgeCV(np.logspace(-2, 2, 9)), r2_score),
    ):
        deadline = time.monotonic() + 60 * arguments.minutes - backbone_seconds
        folds = _fold_numbers(cases["group"][is_known])
        table = cases[_COLUMNS].join(_photo_columns(by_case, target[is_known], folds, probe))
        known = table[is_known].assign(target=target, fold=folds)
        with tempfile.TemporaryDirectory() as folder:
            predictor = TabularPredictor("target", groups="fold", path=folder)
            predictor.fit(known, time_limit=deadline - time.monotonic(), **_SETTINGS)
            figure = score(target[~is_known], predictor.predict(table[~is_known]))
        print(f"{name}: {score.__name__} {figure:.3f}, {len(predictor.model_names())} models")


@torch.inference_mode()
def _embed(model: torch.nn.Module, paths: list[str], side: int) -> np.ndarray:
    """Returns [photos, 2 * width]: the class token beside the mean of the patches' tokens."""
    batches = []
    for pixels in map(scaled, decoded_batches(paths, side, _BATCH_SIZE)):
        tokens = model(pixels.to(model.dtype)).last_hidden_state.float()
        batches.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1))
    return torch.cat(batches).numpy()


def _pool_by_case(features: pd.DataFrame, known: pd.Index) -> pd.DataFrame:
    """Returns each case's mean of unit features, standardised by the `known` cases' photos.

    `features` has a row a photo, indexed by its case's id.
    """
    mean = features.loc[known].mean()
    deviation = features.loc[known].std()
    scaled_features = normalize((features - mean) / (deviation + deviation.mean()))
    return pd.DataFrame(scaled_features, features.index).groupby(level=0).mean()


def _fold_numbers(groups: pd.Series) -> pd.Series:
    """Returns the number of the fold that holds each case out. A group is held out as one."""
    numbers = pd.Series(0, groups.index)
    for number, (_, held_out) in enumerate(GroupKFold(_FOLDS).split(groups, groups=groups)):
        numbers.iloc[held_out] = number
    return numbers


def _photo_columns(
    by_case: pd.DataFrame, target: pd.Series, folds: pd.Series, probe: BaseEstimator
) -> pd.DataFrame:
    """Returns the probe's answers and principal components, as columns for every case.

    For the cases in `target`, which the probe learns from, its answers are out of fold.
    """
    known = by_case.loc[target.index]
    method = "predict_proba" if hasattr(probe, "predict_proba") else "predict"
    answers = pd.DataFrame(getattr(probe.fit(known, target), method)(by_case), by_case.index)
    held_out = cross_val_predict(probe, known, target, cv=PredefinedSplit(folds), method=method)
    answers.loc[target.index] = held_out.reshape(len(known), -1)
    components = PCA(_PRINCIPAL_COMPONENTS, random_state=0).fit(known).transform(by_case)
    component_columns = pd.DataFrame(components, by_case.index).add_prefix("component_")
    return answers.add_prefix("probe_").join(component_columns)


if __name__ == "__main__":
    main()
