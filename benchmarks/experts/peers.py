"""Two peers that answer each fold of a table from its other folds: a stack, and AutoGluon.

This runs as a script and imports nothing of nested-mil, since AutoGluon pins other versions. The
table has `target`, `group` and `fold`. Its other columns are named for their kind, as in `photo_0`,
`sentence_0`, `number_0`, `category_0` and `text_0`. A target of floats is an amount.
"""

import argparse
import tempfile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import optimize, special
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, KernelPCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer
from threadpoolctl import threadpool_limits

_INNER_FOLDS = 5
_PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)
_TREE_COUNTS = (50, 100, 200, 400)
_TREE_SETTINGS: dict[str, Any] = {
    "learning_rate": 0.03,
    "num_leaves": 16,
    "colsample_bytree": 0.7,
    "verbose": -1,
}
_LEAST_PROBABILITY = 1e-6
_PRINCIPAL_COMPONENTS = 32
# The test of further stack levels and the start of Ray would take much of a fold's time.
_AUTOGLUON_SETTINGS = {
    "presets": "best_quality",
    "dynamic_stacking": False,
    "num_stack_levels": 0,
    "ag_args_ensemble": {"fold_fitting_strategy": "sequential_local"},
}


class _Scores(NamedTuple):
    """One model's amounts [cases, 1], or its logarithms of probabilities [cases, classes]."""

    known: np.ndarray
    """The out-of-fold scores of the cases that the model learnt from."""
    new: np.ndarray


class _Fold:
    """Fits the models of one outer fold, and chooses their settings on inner folds."""

    def __init__(self, known: pd.DataFrame, new: pd.DataFrame) -> None:
        self.known = known.reset_index(drop=True)
        self.new = new.drop(columns="target").reset_index(drop=True)
        self.target = self.known["target"].to_numpy()
        self.is_amount = self.target.dtype.kind == "f"
        self.classes, self._class_numbers = np.unique(self.target, return_inverse=True)
        self.inner_folds = list(GroupKFold(_INNER_FOLDS).split(known, groups=known["group"]))

    def columns(self, *kinds: str) -> list[str]:
        return [name for name in self.known if name.startswith(kinds)]

    def loss(self, scores: np.ndarray) -> float:
        """Returns the squared error, or the log loss, of scores for the known cases."""
        if self.is_amount:
            return np.mean((scores[:, 0] - self.target) ** 2)
        logs = special.log_softmax(scores, axis=1)
        return -logs[np.arange(len(logs)), self._class_numbers].mean()

    def photo_scores(self) -> _Scores:
        """Returns the scores of a linear probe on the photos' features."""
        names = self.columns("photo_")
        return self._linear_scores(self.known[names].to_numpy(), self.new[names].to_numpy())

    def column_scores(self) -> _Scores:
        """Returns the scores of a linear model on ranks, categories, TF-IDF and sentences."""
        ranks = make_pipeline(
            SimpleImputer(strategy="median", add_indicator=True),
            QuantileTransformer(n_quantiles=100),
        )
        parts: list[tuple[str, Any, str | list[str]]] = [
            ("numbers", ranks, self.columns("number_")),
            ("categories", OneHotEncoder(handle_unknown="ignore"), self.columns("category_")),
            ("sentences", "passthrough", self.columns("sentence_")),
        ]
        for name in self.columns("text_"):
            grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
            parts.append((name, grams, name))
        features = ColumnTransformer(parts).fit(self.known)
        return self._linear_scores(features.transform(self.known), features.transform(self.new))

    def tree_scores(self) -> _Scores:
        """Returns the scores of LightGBM on the numbers and categories."""
        names = self.columns("number_", "category_")
        trees = LGBMRegressor if self.is_amount else LGBMClassifier
        models = [trees(n_estimators=count, **_TREE_SETTINGS) for count in _TREE_COUNTS]
        return self._best_scores(models, self.known[names], self.new[names])

    def _linear_scores(self, known: np.ndarray, new: np.ndarray) -> _Scores:
        models = [
            Ridge(3 * penalty)
            if self.is_amount
            else LogisticRegression(C=1 / penalty, max_iter=500)
            for penalty in _PENALTIES
        ]
        if known.shape[1] > known.shape[0]:
            # Turning wide features into the span of the cases changes no model with this penalty,
            # and saves minutes.
            span = KernelPCA(kernel="linear", remove_zero_eig=True).fit(known)
            known, new = span.transform(known), span.transform(new)
        with threadpool_limits(1):  # NumPy's and SciPy's threads would wait for each other.
            return self._best_scores(models, known, new)

    def _best_scores(
        self, models: list[BaseEstimator], known: np.ndarray, new: np.ndarray
    ) -> _Scores:
        """Tries the models in turn while the inner loss falls, and returns the best's scores."""
        method = "predict" if self.is_amount else "predict_proba"
        tried: list[tuple[BaseEstimator, np.ndarray]] = []
        for model in models:
            answers = cross_val_predict(
                model, known, self.target, cv=self.inner_folds, method=method
            )
            scores = self._as_scores(answers)
            if tried and self.loss(scores) > self.loss(tried[-1][1]):
                break
            tried.append((model, scores))
        best, scores = tried[-1]
        fitted = clone(best).fit(known, self.target)
        return _Scores(scores, self._as_scores(getattr(fitted, method)(new)))

    def _as_scores(self, answers: np.ndarray) -> np.ndarray:
        if self.is_amount:
            return answers[:, None]
        return np.log(np.maximum(answers, _LEAST_PROBABILITY))


def _stacked(fold: _Fold) -> np.ndarray:
    """Returns the answers of up to three models, added with the best weights out of fold."""
    experts = [fold.photo_scores()]
    if fold.columns("number_", "category_", "text_"):
        experts.append(fold.column_scores())
    if fold.columns("number_", "category_"):
        experts.append(fold.tree_scores())
    known = np.stack([expert.known for expert in experts], axis=-1)
    new = np.stack([expert.new for expert in experts], axis=-1)

    # The parameters are a weight for each expert, and then an offset for each output.
    def joined(parameters: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return scores @ parameters[: len(experts)] + parameters[len(experts) :]

    outputs = known.shape[1]
    start = np.append(np.full(len(experts), 1 / len(experts)), np.zeros(outputs))
    bounds = [(0, None)] * len(experts) + [(None, None)] * outputs
    best = optimize.minimize(lambda tried: fold.loss(joined(tried, known)), start, bounds=bounds)
    scores = joined(best.x, new)
    return scores[:, 0] if fold.is_amount else fold.classes[scores.argmax(axis=1)]


def _autogluon(fold: _Fold, seconds: float) -> np.ndarray:
    """Returns AutoGluon's answers from the cells, the linear models' scores and principal axes."""
    from autogluon.tabular import TabularPredictor

    cells = fold.columns("number_", "category_", "text_")
    photos = fold.columns("photo_")
    axes = PCA(min(_PRINCIPAL_COMPONENTS, len(photos)), random_state=0).fit(fold.known[photos])
    added = [
        fold.photo_scores(),
        _Scores(axes.transform(fold.known[photos]), axes.transform(fold.new[photos])),
    ]
    if cells:
        added.append(fold.column_scores())
    known, new = (
        pd.DataFrame(np.hstack(side)).add_prefix("added_") for side in zip(*added, strict=True)
    )
    known = known.join(fold.known[[*cells, "target"]]).assign(fold=0)
    for number, (_, held_out) in enumerate(fold.inner_folds):
        known.loc[held_out, "fold"] = number

    problem = "binary" if len(fold.classes) == 2 else "multiclass"
    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor(
            "target",
            problem_type="regression" if fold.is_amount else problem,
            groups="fold",
            path=folder,
            verbosity=0,
        )
        predictor.fit(known, time_limit=seconds, **_AUTOGLUON_SETTINGS)
        return predictor.predict(new.join(fold.new[cells])).to_numpy()


def main() -> None:
    """Writes one peer's answer to each case, from the fold that held it out."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["stacking", "autogluon"])
    parser.add_argument("cases", help="the Parquet file to read")
    parser.add_argument("answers", help="the .npy file to write")
    parser.add_argument("--seconds", type=float, required=True, help="AutoGluon's, for each fold")
    arguments = parser.parse_args()

    table = pd.read_parquet(arguments.cases)
    table = table.astype({name: "category" for name in table if name.startswith("category_")})
    answers = np.zeros_like(table["target"].to_numpy())
    for number in table["fold"].unique():
        is_held_out = (table["fold"] == number).to_numpy()
        fold = _Fold(table[~is_held_out], table[is_held_out])
        if arguments.peer == "stacking":
            answers[is_held_out] = _stacked(fold)
        else:
            answers[is_held_out] = _autogluon(fold, arguments.seconds)
    np.save(arguments.answers, answers)


if __name__ == "__main__":
    main()
