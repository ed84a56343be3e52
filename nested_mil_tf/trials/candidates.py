"""Candidates for the model: configs and blends of them, compared by out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.tasks.base import Figures, Task
from nested_mil_tf.train_loop.validation import validation_figures
from nested_mil_tf.trials.runner import TrialResult
from tf_records.records import Records

LeaderboardRow = dict[str, Any]
"""A candidate's label as "candidate", its count of "held_out_bags", and its figures by name."""


@dataclass(frozen=True)
class CandidateMember:
    """One config of a candidate, with the networks that were trained by it."""

    trials: Sequence[TrialResult]
    """One for each fold."""
    weight: float = 1.0
    refit: TrialResult | None = None
    """The trial that learnt from the bags of all folds together, if there was one."""

    @property
    def config(self) -> ModelConfig:
        return self.trials[0].config

    @property
    def served(self) -> TrialResult:
        """Returns the trial whose network becomes a member of the model."""
        return self.refit or self.trials[0]

    @cached_property
    def out_of_fold(self) -> OutOfFoldScores:
        """Returns the scores of all its folds, before the weight."""
        by_fold = [trial.out_of_fold for trial in self.trials]
        return OutOfFoldScores.from_folds(by_fold, outputs=by_fold[0].scores.shape[1])


@dataclass(frozen=True, eq=False)
class Candidate:
    """One config, or a blend of several, with its scores on bags that it did not train on."""

    label: str
    task: Task
    records: Records
    out_of_fold: OutOfFoldScores
    members: Sequence[CandidateMember]

    @property
    def leading(self) -> CandidateMember:
        """Returns the first member, which any others were blended into."""
        return self.members[0]

    @property
    def config(self) -> ModelConfig:
        return self.leading.config

    @cached_property
    def truth(self) -> Truth:
        return self.task.truth(self.records, self.out_of_fold.bags)

    @cached_property
    def figures(self) -> Figures:
        """Returns the out-of-fold figures, of which a higher "score" is better."""
        bags = self.out_of_fold.bags
        if not len(bags):
            return {"score": 0.0}
        return validation_figures(self.task, self.records, bags, self._calibrated_scores)

    @cached_property
    def bag_losses(self) -> np.ndarray:
        """Returns each held-out bag's loss, once the scores are calibrated."""
        return self.task.bag_losses(self._calibrated_scores, self.truth)

    @cached_property
    def _calibrated_scores(self) -> np.ndarray:
        """Returns the scores as a calibration would change them, unless a network diverged."""
        scores = self.out_of_fold.scores
        if not np.isfinite(scores).all():
            return scores
        return self.task.calibrated_scores(scores, self.truth)

    def leaderboard_row(self) -> LeaderboardRow:
        """Returns its row on the leaderboard.

        Figures with a "/" in their name, which are for the bags with one set of views, are left
        out.
        """
        figures = {name: value for name, value in self.figures.items() if "/" not in name}
        return {"candidate": self.label, "held_out_bags": len(self.out_of_fold.bags), **figures}

    def on(self, bags: np.ndarray) -> "Candidate":
        """Returns the candidate with only those of its held-out bags that are among `bags`."""
        return replace(self, out_of_fold=self.out_of_fold.among(bags))

    def clearly_beats(self, other: "Candidate", standard_errors: float = 1) -> bool:
        """Whether it has the better score, and a loss that is lower by more than the noise.

        Both must have held out the same bags, whose losses are compared in pairs.
        """
        if len(self.out_of_fold.bags) < 2 or self.figures["score"] <= other.figures["score"]:
            return False
        gains = other.bag_losses - self.bag_losses
        standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
        return bool(gains.mean() > standard_errors * standard_error)

    def blended_with(self, other: "Candidate") -> "Candidate":
        """Returns the blend in which every member counts equally, at its own best temperature.

        Both candidates must have held out the same bags.
        """
        scores = self.out_of_fold.scores
        other_scores = other.out_of_fold.scores
        share = len(self.members) / (len(self.members) + len(other.members))
        factor = share * self.task.blend_scale(scores, self.truth)
        other_factor = (1 - share) * self.task.blend_scale(other_scores, other.truth)
        blended_scores = factor * scores + other_factor * other_scores
        return replace(
            self,
            label=f"{self.label} + {other.label}",
            out_of_fold=OutOfFoldScores(self.out_of_fold.bags, blended_scores),
            members=[*_reweighted(self.members, factor), *_reweighted(other.members, other_factor)],
        )


def _reweighted(members: Sequence[CandidateMember], factor: float) -> list[CandidateMember]:
    return [replace(member, weight=member.weight * factor) for member in members]


def best_of(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.figures["score"])


def describe_figures(task: Task, figures: Figures) -> str:
    """Returns a candidate's figures in a few words, for the log."""
    if task.headline not in figures:
        return "trained, with no validation cases to judge it on"
    return f"held-out {task.described(figures)}"
