"""What a recipe gives, and the calibrated model made of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.candidates import Candidate
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.serving.doubts import doubts_from
from nested_mil_tf.serving.model import Model
from tf_records.folds import Fold

FAMILIAR_BAGS = 5


@dataclass(frozen=True)
class Chosen:
    candidate: Candidate
    leaderboard: list[dict[str, Any]]


OnCandidate = Callable[[Candidate], None]


class Recipe(Protocol):
    def __call__(self, split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        """From training and validation bags, in trials whose names begin with `prefix`.

        With no one to tell of an early, usable candidate, it works silently, as inside
        cross-validation.
        """


def to_model(runner: TrialRunner, candidate: Candidate, options: TrainOptions) -> Model:
    records, task = runner.records, runner.task
    seen = np.concatenate(candidate.leading.served.fold)
    configurations, bag_counts = np.unique(records.counts[seen] > 0, axis=0, return_counts=True)
    trained_on = task.truth(records, seen)
    doubts = doubts_from(records.counts[candidate.held_out])
    return Model(
        data=records.description,
        task=task,
        members=[runner.stored_member(part.served, part.weight) for part in candidate.parts],
        calibration=task.calibrate(
            candidate.scores, doubts, candidate.truth, trained_on, options.given()
        ),
        familiar_configurations=configurations[bag_counts >= FAMILIAR_BAGS].tolist(),
    )
