"""What every learner is: a function from rows and folds to a model and its held-out scores."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from nested_mil_tf.learners.objective import Objective
from tf_records.splitting.folds import Fold

Fitted = TypeVar("Fitted", covariant=True)
"""A dataclass of arrays, which takes a tensor of features to scores inside a graph."""


class Fit(NamedTuple, Generic[Fitted]):
    model: Fitted
    """Of all rows."""
    scores: np.ndarray
    """[rows, outputs]: what each row got from the model of the fold that held it out."""
    by_fold: Sequence[Fitted] = ()
    """Those models, if the learner keeps them."""


class Learner(Protocol[Fitted]):
    def __call__(
        self, features: np.ndarray, objective: Objective, folds: Sequence[Fold]
    ) -> Fit[Fitted]:
        """The `folds` also choose whatever it has to choose, such as a penalty."""
