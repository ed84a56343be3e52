"""What a recipe gives, and the calibrated model made of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.candidates import Candidate
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.serving.doubts import doubts_from
from nested_mil_tf.serving.model import Model
from nested_mil_tf.stacking.stack import Stack
from nested_mil_tf.tasks.base import Doubts
from tf_records.folds import Fold

FAMILIAR_BAGS = 5


class HeldOut(NamedTuple):
    """What a model is calibrated on."""

    bags: np.ndarray
    scores: np.ndarray
    doubts: Doubts


@dataclass(frozen=True)
class Chosen:
    candidate: Candidate
    """Its parts are the model's members."""
    leaderboard: list[dict[str, Any]]
    stack: Stack | None = None
    stacked: HeldOut | None = None
    stack_bags: Sequence[int] | np.ndarray = ()
    """Those that the stack learnt from, which may have no photos."""

    @property
    def held_out(self) -> HeldOut:
        own = self.candidate
        doubts = doubts_from(own.records.counts[own.held_out])
        return self.stacked or HeldOut(own.held_out, own.scores, doubts)


OnCandidate = Callable[[Candidate], None]


class Recipe(Protocol):
    def __call__(self, split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        """From training and validation bags, in trials whose names begin with `prefix`.

        With no one to tell of an early, usable candidate, it works silently, as inside
        cross-validation.
        """


def to_model(runner: TrialRunner, chosen: Chosen, options: TrainOptions) -> Model:
    records, task, parts = runner.records, runner.task, chosen.candidate.parts
    bags, scores, doubts = chosen.held_out
    seen = np.union1d(np.concatenate(parts[0].served.fold), chosen.stack_bags).astype(int)
    configurations, bag_counts = np.unique(records.counts[seen] > 0, axis=0, return_counts=True)
    truth, trained_on = task.truth(records, bags), task.truth(records, seen)
    return Model(
        data=records.description,
        task=task,
        members=[runner.stored_member(part.served, part.weight) for part in parts],
        calibration=task.calibrate(scores, doubts, truth, trained_on, options.given()),
        familiar_configurations=configurations[bag_counts >= FAMILIAR_BAGS].tolist(),
        stack=chosen.stack,
    )
