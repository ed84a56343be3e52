"""Designs and blends of them, compared on held-out bags."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.tasks.base import Figures, Task, Truth
from nested_mil_tf.train_loop.validation import validation_figures
from nested_mil_tf.trials.runner import TrialResult
from tf_records.records import Records


@dataclass(frozen=True)
class Part:
    """One design of a candidate."""

    trials: Sequence[TrialResult]
    """On each fold."""
    weight: float = 1.0
    refit: TrialResult | None = None
    """On the bags of all folds together."""

    @property
    def config(self) -> ModelConfig:
        return self.trials[0].config

    @property
    def served(self) -> TrialResult:
        """The trial whose network becomes a member of the model."""
        return self.refit or self.trials[0]

    def scores(self, bags: np.ndarray) -> np.ndarray:
        """Of held-out bags, each by the trial that held it out."""
        held_out = np.concatenate([trial.fold[1] for trial in self.trials])
        order = np.argsort(held_out)
        scores = np.concatenate([trial.scores for trial in self.trials])
        return scores[order[np.searchsorted(held_out, bags, sorter=order)]]


@dataclass(frozen=True, eq=False)
class Candidate:
    """One design, or a blend of several, with its scores on bags that it did not train on."""

    label: str
    task: Task
    records: Records
    held_out: np.ndarray
    scores: np.ndarray
    parts: Sequence[Part]

    @property
    def leading(self) -> Part:
        return self.parts[0]

    @property
    def config(self) -> ModelConfig:
        return self.leading.config

    @cached_property
    def truth(self) -> Truth:
        return self.task.truth(self.records, self.held_out)

    @cached_property
    def figures(self) -> Figures:
        if not len(self.held_out):
            return {"score": 0.0}
        return validation_figures(self.task, self.records, self.held_out, self._calibrated)

    @cached_property
    def _calibrated(self) -> np.ndarray:
        if not np.isfinite(self.scores).all():
            return self.scores
        return self.task.calibrated_scores(self.scores, self.truth)

    @cached_property
    def bag_losses(self) -> np.ndarray:
        return self.task.bag_losses(self._calibrated, self.truth)

    def row(self) -> dict[str, Any]:
        """For the leaderboard."""
        figures = {name: value for name, value in self.figures.items() if "/" not in name}
        return {"candidate": self.label, "held_out_bags": len(self.held_out), **figures}

    def on(self, bags: np.ndarray) -> "Candidate":
        """As judged on some of its held-out bags."""
        kept = np.isin(self.held_out, bags)
        return replace(self, held_out=self.held_out[kept], scores=self.scores[kept])

    def clearly_beats(self, other: "Candidate", standard_errors: float = 1) -> bool:
        """Has the better score, and a loss that is lower by more than the noise between bags."""
        if len(self.held_out) < 2 or self.figures["score"] <= other.figures["score"]:
            return False
        gains = other.bag_losses - self.bag_losses
        return bool(gains.mean() > standard_errors * gains.std(ddof=1) / np.sqrt(len(gains)))

    def blended_with(self, other: "Candidate") -> "Candidate":
        """Every design counts equally, at its own temperature."""
        share = len(self.parts) / (len(self.parts) + len(other.parts))
        mine = share * self.task.blend_scale(self.scores, self.truth)
        theirs = (1 - share) * self.task.blend_scale(other.scores, other.truth)
        return replace(
            self,
            label=f"{self.label} + {other.label}",
            scores=mine * self.scores + theirs * other.scores,
            parts=[
                *(replace(part, weight=part.weight * mine) for part in self.parts),
                *(replace(part, weight=part.weight * theirs) for part in other.parts),
            ],
        )


def best_of(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.figures["score"])


def described(task: Task, figures: Figures) -> str:
    if task.headline not in figures:
        return "trained, with no validation cases to judge it on"
    return f"held-out {task.described(figures)}"
