"""What a recipe gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.learners.stack import Stack
from nested_mil_tf.tasks.base import ErrorCues
from nested_mil_tf.trials.candidates import Candidate
from tf_records.splitting.folds import Fold


class ScoredBags(NamedTuple):
    """What a model is calibrated on."""

    bags: np.ndarray
    scores: np.ndarray
    error_cues: ErrorCues


@dataclass(frozen=True)
class Chosen:
    candidate: Candidate
    """Its parts are the model's members."""
    leaderboard: list[dict[str, Any]]
    stack: Stack | None = None
    stacked: ScoredBags | None = None
    """The whole model's held-out scores, where they are not just the candidate's."""
    stack_bags: Sequence[int] | np.ndarray = ()
    """Those that the stack learnt from, which may have no photos."""
    scored_in_int8: Sequence[int] | np.ndarray = ()
    """Held-out bags that were not scored again as the model answers, and so prove nothing."""
    served_moves: np.ndarray | None = None
    """As in `HeldOut`."""

    @property
    def held_out(self) -> ScoredBags:
        own = self.candidate
        error_cues = error_cues_from(own.records.counts[own.held_out])
        return self.stacked or ScoredBags(own.held_out, own.scores, error_cues)

    @property
    def seen(self) -> np.ndarray:
        """The bags that it was trained or chosen on."""
        of_members = np.concatenate(self.candidate.leading.served.fold)
        return np.union1d(of_members, self.stack_bags).astype(int)


OnCandidate = Callable[[Candidate], None]


class Recipe(Protocol):
    def __call__(self, split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        """From training and validation bags, in trials whose names begin with `prefix`.

        With no one to tell of an early, usable candidate, it works silently, as inside
        cross-validation.
        """
