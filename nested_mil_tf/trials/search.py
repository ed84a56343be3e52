"""Trying configs on the same folds, one after another. A recipe says which."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.trials.candidates import (
    Candidate,
    CandidateMember,
    LeaderboardRow,
    describe_figures,
)
from nested_mil_tf.trials.runner import TrialResult, TrialRunner
from tf_records.progress import part_of
from tf_records.records import Records
from tf_records.splitting.folds import FOLDS, Fold

_log = logging.getLogger(__name__)
# A validation split of this size is evidence enough for the calibration and its promise.
_VALIDATION_BAGS_TO_NEED_NO_FOLDS = 2000
# A network that scores regions trains slowly, so it gets fewer folds.
_FOLDS_WITH_REGIONS = 3


@dataclass
class Search:
    """Trains candidates on some folds, and remembers them.

    Trials are numbered in the order asked for, so asking again in that order resumes.
    """

    runner: TrialRunner
    prefix: str
    """What the names of its trials begin with."""
    folds: Sequence[Fold]
    announce: bool
    """Whether to tell the user of each candidate."""
    split: Fold | None = None
    """The training and validation bags, by default the first fold's. Forward in time, no one fold
    need have them all."""
    publish: Callable[[Candidate], None] = lambda candidate: None
    """Takes a usable candidate, to save as an early model."""
    first_fold_only: bool = False
    """Whether there is time for one fold alone."""
    tried: list[Candidate] = field(default_factory=list)

    @property
    def bags(self) -> np.ndarray:
        """Returns the cases that the model may learn from."""
        return np.sort(np.concatenate(self.split or self.folds[0]))

    def pilot(self, config: ModelConfig) -> None:
        """Runs the first trial of the first candidate, which shows how long one takes.

        `attempt` later finds that trial finished, so no work is repeated.
        """
        self.runner.run(self._trial_name(fold_number=0), config, self.folds[0])

    def attempt(
        self,
        label: str,
        config: ModelConfig,
        after: Candidate | None = None,
        first_fold_only: bool = False,
    ) -> Candidate:
        """Returns the config's candidate, and trains it on each fold unless it was tried before.

        `after` is a candidate whose phases are this config's first, to start from.
        """
        for candidate in self.tried:
            if candidate.config == config:
                return candidate
        folds = self.folds[:1] if first_fold_only or self.first_fold_only else self.folds
        if config.is_linear_probe:
            solved = self.runner.solve(f"{self._next_name()}-probe", config, folds, self.bags)
            member = CandidateMember(solved.by_fold, refit=solved.on_all_bags)
        else:
            member = CandidateMember(self._train_by_steps(config, folds, after))
        task = self.runner.task
        candidate = Candidate(label, task, self.runner.records, member.out_of_fold, [member])
        self.tried.append(candidate)
        if self.announce:
            _log.info("%s: %s", label, describe_figures(task, candidate.figures))
        return candidate

    def cross_fitted(self, candidate: Candidate) -> Candidate:
        """Returns the same configs and blend weights, trained and scored on the workspace's folds.

        A search on the validation split scores only that split. This scores every bag, which gives
        the calibration more evidence. A candidate that fine-tunes would take too long, and comes
        back as it is.
        """
        folds = self.runner.workspace.folds.of_bags(self.bags)
        if len(folds) < 2 or any(member.config.fine_tune for member in candidate.members):
            return candidate
        wider = Search(
            self.runner, f"{self.prefix}evidence", folds, announce=False, split=self.split
        )
        members = [
            replace(wider.attempt(candidate.label, member.config).leading, weight=member.weight)
            for member in candidate.members
        ]
        scores = np.sum([member.weight * member.out_of_fold.scores for member in members], axis=0)
        out_of_fold = OutOfFoldScores(members[0].out_of_fold.bags, scores)
        return replace(candidate, out_of_fold=out_of_fold, members=members)

    def refitted(self, candidate: Candidate) -> Candidate:
        """Returns the candidate with each member trained anew on all bags, held-out ones too.

        A member that fine-tunes is trained anew only if its config asks for that.
        """
        fold_of_all_bags = (self.bags, np.zeros(0, int))
        members = []
        for number, member in enumerate(candidate.members, 1):
            config = member.config
            if member.refit is None and (config.ends_on_all_bags or not config.fine_tune):
                name = f"{self.prefix}refit{number}"
                refit = self.runner.run(name, config, fold_of_all_bags, like=member.trials[0].name)
                member = replace(member, refit=refit)
            members.append(member)
        return replace(candidate, members=members)

    def leaderboard(self, chosen: Candidate) -> list[LeaderboardRow]:
        """Returns the row of the chosen candidate, and then those of the others, best first."""
        others = [candidate for candidate in self.tried if candidate.label != chosen.label]
        others.sort(key=lambda candidate: -candidate.figures["score"])
        return [candidate.leaderboard_row() for candidate in (chosen, *others)]

    def _train_by_steps(
        self, config: ModelConfig, folds: Sequence[Fold], after: Candidate | None
    ) -> list[TrialResult]:
        """Runs a trial on each fold, which goes on from that fold's trial of `after`, if given."""
        trials: list[TrialResult] = []
        for number, fold in enumerate(folds):
            with part_of(turns_after=len(folds) - number - 1):
                trial = self.runner.run(
                    self._trial_name(number),
                    config,
                    fold,
                    continues=after.leading.trials[number].name if after else None,
                    announce=self.announce and config.paper_schedule,
                    like=trials[0].name if trials else None,
                )
            trials.append(trial)
        return trials

    def _next_name(self) -> str:
        """Returns the name of the candidate that is tried next."""
        return f"{self.prefix}{len(self.tried) + 1}"

    def _trial_name(self, fold_number: int) -> str:
        """Returns the name of the next candidate's trial on the fold with this number, from 0."""
        if len(self.folds) == 1:
            return self._next_name()
        return f"{self._next_name()}-fold{fold_number + 1}"


Recipe = Callable[[Search], Candidate]
"""Tries whatever configs it likes in the search, and returns the one to serve."""


def evidence_folds(records: Records, config: ModelConfig) -> int:
    """Returns how many folds to train a config on, to get held-out scores to calibrate it with.

    With several folds, every training bag is held out once. 1 means that only the validation split
    is held out. That is chosen if the split is large enough by itself, or if training once a fold
    would take too long, as with fine-tuning or the papers' schedule.
    """
    is_validation_enough = len(records.labelled("validation")) >= _VALIDATION_BAGS_TO_NEED_NO_FOLDS
    if config.fine_tune or config.paper_schedule or is_validation_enough:
        return 1
    return _FOLDS_WITH_REGIONS if config.backbone and config.sees_regions else FOLDS
