"""How a simple model of the photos gains from labels, to tell what more of them would bring."""

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from nested_mil_tf.trials.runner import TrialRunner

Curve = list[tuple[int, float]]
"""Labelled cases, and the held-out headline figure. Each point has twice the cases of the last."""

_HALVINGS, _FEWEST_CASES, _MOST_CASES = 3, 8, 1000
_PENALTIES = np.logspace(-1, 1.5, 4)


def learning_curve(
    runner: TrialRunner, owners: np.ndarray, features: np.ndarray, seed: int
) -> Curve:
    """By ridge regression on each case's mean features, which `owners` gives to their bags."""
    records, task, random = runner.records, runner.task, np.random.default_rng(seed)
    means = pd.DataFrame(features).groupby(owners).mean()
    means = means[[records.entries[bag].has_target for bag in means.index]]
    means = means.iloc[np.sort(random.permutation(len(means))[:_MOST_CASES])]
    bags, rows = means.index.to_numpy(), ((means - means.mean()) / (means.std() + 1e-6)).to_numpy()
    is_fair, truth = records.fair(bags), task.truth(records, bags)
    dealt = runner.workspace.folds.of_rows(bags)
    # Forward in time, the early folds have too few cases to stand for the whole.
    most = max((len(train) for train, _ in dealt), default=0)
    folds = [
        (random.permutation(train), out[is_fair[out]])
        for train, out in dealt
        if len(train) > most / 2
    ]
    folds = [fold for fold in folds if len(fold[1])]
    if sum(len(out) for _, out in folds) < _FEWEST_CASES:
        return []
    curve, scored = Curve(), np.concatenate([out for _, out in folds])
    for part in 2 ** np.arange(_HALVINGS, -1, -1):
        sizes = [len(own) // part for own, _ in folds]
        if min(sizes) < _FEWEST_CASES:
            continue
        ridge, scores = RidgeCV(_PENALTIES * rows.shape[1] / 10), []
        for (own, out), size in zip(folds, sizes, strict=True):
            ridge.fit(rows[own[:size]], truth.targets[own[:size]])
            scores.append(ridge.predict(rows[out]).reshape(len(out), -1))
        figures = task.figures(np.concatenate(scores).astype(np.float32), truth.of_bags(scored), {})
        curve.append((round(np.mean(sizes)), figures[task.headline]))
    return curve
