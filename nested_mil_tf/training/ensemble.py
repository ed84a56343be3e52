"""The ensemble: the members and the stack that training chose, before they are calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from nested_mil_tf.calibration.calibration_set import ErrorCues
from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.learners.combining import MemberScores, combine_scores, error_cues_from
from nested_mil_tf.learners.stack import Stack
from nested_mil_tf.methods.named_classes import unlabelled_pool
from nested_mil_tf.training.features import cells_of, summarise_bags
from nested_mil_tf.trials.candidates import Candidate, CandidateMember, LeaderboardRow
from nested_mil_tf.trials.runner import TrialRunner

_BAGS_A_BATCH = 2048


def _no_bags() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True)
class Ensemble:
    """All that gives a model's scores, with its out-of-fold scores to calibrate it on."""

    candidate: Candidate
    """Its members are the model's."""
    out_of_fold: OutOfFoldScores
    """The whole ensemble's, which with a stack are not the candidate's."""
    error_cues: ErrorCues
    """For the bags of `out_of_fold`."""
    leaderboard: Sequence[LeaderboardRow] = ()
    stack: Stack | None = None
    stack_bags: np.ndarray = field(default_factory=_no_bags)
    """The bags that the stack learnt from, which may have no photos."""
    scored_in_int8: np.ndarray = field(default_factory=_no_bags)
    """Held-out bags whose scores come from int8 features. The model answers in float32, so these
    can't support its promise."""
    served_moves: np.ndarray | None = None
    """Added to the out-of-fold scores, these make them as sure as the served model's."""
    float32_moves: np.ndarray | None = None
    """What was added to out-of-fold scores from int8 features, to make them float32's."""
    settled_bags: np.ndarray = field(default_factory=_no_bags)
    """Training cases that it did not learn from, since a class settles their amounts."""

    @classmethod
    def of_candidate(cls, candidate: Candidate, leaderboard: Sequence[LeaderboardRow] = ()) -> Self:
        """Returns the ensemble of the candidate's members, without a stack."""
        error_cues = error_cues_from(candidate.records.counts[candidate.out_of_fold.bags])
        return cls(candidate, candidate.out_of_fold, error_cues, leaderboard)

    @property
    def members(self) -> Sequence[CandidateMember]:
        return self.candidate.members

    @property
    def seen_bags(self) -> np.ndarray:
        """Returns the bags that it was trained or chosen on."""
        served = self.candidate.leading.served
        return np.unique(np.concatenate([served.train, served.held_out, self.stack_bags]))

    @cached_property
    def familiar_bags(self) -> np.ndarray:
        """Returns the bags that show the model what is usual, with labels or without."""
        unlabelled = unlabelled_pool(self.candidate.records)
        return np.unique(np.concatenate([self.seen_bags, unlabelled, self.settled_bags]))

    @cached_property
    def has_odd_cell(self) -> np.ndarray:
        """Marks the bags of `out_of_fold` that have a cell unlike those of training."""
        bags = self.out_of_fold.bags
        if not (self.stack and len(bags)):
            return np.zeros(len(bags), bool)
        encoder = self.stack.experts.encoder
        return encoder.strange(encoder.read(cells_of(self.candidate.records, bags))).any(axis=1)

    def score(
        self, runner: TrialRunner, bags: np.ndarray, by_folds: bool = False
    ) -> tuple[np.ndarray, ErrorCues]:
        """Returns the scores [bags, outputs] of bags in the runner's records, and their cues.

        The served networks score them. With `by_folds`, each bag is scored instead by the networks
        of the fold that held it out, though the column models are still the served ones. The scores
        are combined by the same function as in prediction.
        """
        member_scores = [_member_scores(runner, member, bags, by_folds) for member in self.members]
        # The stack's models make wide arrays, so they take the bags a batch at a time.
        batches = np.split(np.arange(len(bags)), range(_BAGS_A_BATCH, len(bags), _BAGS_A_BATCH))
        combined = [
            self._combine(runner, bags[batch], [scores[batch] for scores in member_scores])
            for batch in batches
        ]
        error_factor = np.concatenate([cues.factor for _, cues in combined])
        error_cues = error_cues_from(runner.records.counts[bags], error_factor)
        return np.concatenate([scores for scores, _ in combined]), error_cues

    def _combine(
        self, runner: TrialRunner, bags: np.ndarray, member_scores: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, ErrorCues]:
        """Joins the members' weighted scores of the bags with those of any stack's models."""
        summary = columns = None
        if self.stack:
            experts = self.stack.experts
            columns = experts.score_columns(experts.encoder.read(cells_of(runner.records, bags)))
            if experts.summary and experts.joint_member is not None:
                encoder = runner.encoder(self.members[experts.joint_member].served)
                summary = summarise_bags(runner.workspace, encoder, experts.summary, bags)
        instances = MemberScores(member_scores, summary, runner.records.counts[bags])
        return combine_scores(self.stack, instances, columns)


def _member_scores(
    runner: TrialRunner, member: CandidateMember, bags: np.ndarray, by_folds: bool
) -> np.ndarray:
    """Returns a member's weighted scores [bags, outputs], and zeros where no network gives any."""
    scores = np.zeros((len(bags), runner.task.outputs), np.float32)
    has_instances = runner.records.counts[bags].any(axis=1)
    for trial in member.trials if by_folds else [member.served]:
        is_scored = has_instances & np.isin(bags, trial.held_out) if by_folds else has_instances
        scores[is_scored] = member.weight * runner.scorer(trial)(bags[is_scored])
    return scores
