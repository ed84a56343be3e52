"""The protocol that every learner keeps, and what a fit gives."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.learners.rows import Rows
from nested_mil_tf.learners.targets import Targets
from tf_records.splitting.folds import Fold

FittedModel = TypeVar("FittedModel", covariant=True)
"""A dataclass of arrays. Called on features [rows, ...], it returns scores [rows, outputs]."""


class Fit(NamedTuple, Generic[FittedModel]):
    """What a learner returns."""

    model: FittedModel
    """The model that learnt from all rows."""
    out_of_fold: OutOfFoldScores
    """What each held-out row got from the model of its fold. Its `bags` are row numbers."""
    fold_models: Sequence[FittedModel] = ()
    """The model of each fold, or none if the learner does not keep them."""


class Learner(Protocol[FittedModel]):
    """An estimator on arrays. Its fields are its settings, and it holds nothing that it learnt."""

    def fit(self, features: Rows, targets: Targets, folds: Sequence[Fold]) -> Fit[FittedModel]:
        """Fits a model to all the rows of `features` [rows, ...], and one to each fold.

        The folds hold row numbers. They also choose whatever the learner has to choose, such as a
        penalty. With no folds it makes a safe choice.
        """
