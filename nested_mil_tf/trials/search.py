"""Trying designs on the same folds, one after another."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.trials.candidates import Candidate, Part, described
from nested_mil_tf.trials.runner import TrialResult, TrialRunner
from tf_records.progress import part_of
from tf_records.records import Records
from tf_records.splitting.folds import Fold, group_count, make_folds, single_fold

_log = logging.getLogger(__name__)
_ENOUGH_EVIDENCE_BAGS = 2000


@dataclass
class Search:
    """Trials are numbered in the order asked for, so asking again in that order resumes."""

    runner: TrialRunner
    prefix: str
    folds: Sequence[Fold]
    announce: bool
    """Tell the user of each candidate."""
    tried: list[Candidate] = field(default_factory=list)
    first_fold_only: bool = False
    """For want of time."""
    split: Fold | None = None
    """What the folds were made of. Forward in time, no one fold need have all its bags."""

    @property
    def bags(self) -> np.ndarray:
        """Returns the cases that the model may learn from."""
        return np.sort(np.concatenate(self.split or self.folds[0]))

    def pilot(self, config: ModelConfig) -> None:
        """The first trial of the first candidate, which shows how long one takes."""
        self.runner.run(f"{self.prefix}1-fold1", config, self.folds[0])

    def attempt(
        self,
        label: str,
        config: ModelConfig,
        after: Candidate | None = None,
        first_fold_only: bool = False,
    ) -> Candidate:
        """`after` is a candidate whose phases are this design's first."""
        for candidate in self.tried:
            if candidate.config == config:
                return candidate
        folds = self.folds[:1] if first_fold_only or self.first_fold_only else self.folds
        stem = f"{self.prefix}{len(self.tried) + 1}"
        names = [stem + f"-fold{at + 1}" * (len(self.folds) > 1) for at in range(len(folds))]
        if config.is_solved:
            *trials, whole = self.runner.solved(names, config, folds, f"{stem}-whole", self.bags)
            part = Part(trials, refit=whole)
        else:
            part = Part(self._trained(names, config, folds, after))
        held_out = np.sort(np.concatenate([own.fold[1] for own in part.trials]))
        task, records = self.runner.task, self.runner.records
        candidate = Candidate(label, task, records, held_out, part.scores(held_out), [part])
        self.tried.append(candidate)
        if self.announce:
            _log.info("%s: %s", label, described(task, candidate.figures))
        return candidate

    def _trained(
        self,
        names: Sequence[str],
        config: ModelConfig,
        folds: Sequence[Fold],
        after: Candidate | None,
    ) -> list[TrialResult]:
        trials: list[TrialResult] = []
        for at, (name, fold) in enumerate(zip(names, folds, strict=True)):
            continues = after.leading.trials[at].name if after else None
            by_phase = self.announce and config.paper_schedule
            like = trials[0].name if trials else None
            with part_of(turns_after=len(folds) - at - 1):
                trials.append(self.runner.run(name, config, fold, continues, by_phase, like))
        return trials

    def cross_fitted(self, candidate: Candidate, folds: Sequence[Fold]) -> Candidate:
        """The same designs and weights, judged on other folds, unless one is fine-tuned."""
        if len(folds) < 2 or any(part.config.fine_tune for part in candidate.parts):
            return candidate
        wider = Search(self.runner, f"{self.prefix}evidence", folds, False, split=self.split)
        again = [wider.attempt(candidate.label, part.config) for part in candidate.parts]
        parts = [
            replace(own.leading, weight=part.weight)
            for own, part in zip(again, candidate.parts, strict=True)
        ]
        held_out = again[0].held_out
        scores = np.sum([part.weight * part.scores(held_out) for part in parts], axis=0)
        return replace(candidate, held_out=held_out, scores=scores, parts=parts)

    def refitted(self, candidate: Candidate) -> Candidate:
        """Trained anew with the held-out bags too; a design that fine-tunes, only if it asks."""
        everything = (self.bags, np.zeros(0, int))
        parts = list(candidate.parts)
        for at, part in enumerate(parts):
            if not part.refit and (part.config.ends_on_all_bags or not part.config.fine_tune):
                name, like = f"{self.prefix}refit{at + 1}", part.trials[0].name
                refit = self.runner.run(name, part.config, everything, like=like)
                parts[at] = replace(part, refit=refit)
        return replace(candidate, parts=parts)

    def leaderboard(self, chosen: Candidate) -> list[dict[str, Any]]:
        """The model first, then every candidate, best first."""
        others = [candidate for candidate in self.tried if candidate.label != chosen.label]
        return [own.row() for own in (chosen, *sorted(others, key=lambda c: -c.figures["score"]))]


def search_folds(records: Records, split: Fold, count: int, seed: int) -> list[Fold]:
    """Deals the split's training and validation cases into folds. One is its `single_fold`."""
    bags = np.sort(np.concatenate(split))
    count = min(count, group_count(records, bags))
    return make_folds(records, bags, count, seed) if count > 1 else [single_fold(records, split)]


def evidence_folds(records: Records, config: ModelConfig) -> int:
    """For every training bag to be held out once; 1 where that is too dear, or needless."""
    has_enough = len(records.labelled("validation")) >= _ENOUGH_EVIDENCE_BAGS
    if config.fine_tune or config.paper_schedule or has_enough:
        return 1
    return 3 if config.backbone and config.can_use_boxes else 5
