"""Trying designs on the same folds, one after another."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nested_mil_tf.design import Design
from nested_mil_tf.search.candidates import Candidate, Part, described
from nested_mil_tf.search.runner import TrialRunner
from tf_records.folds import Fold, group_count, make_folds
from tf_records.records import Records

_log = logging.getLogger(__name__)


@dataclass
class Search:
    """Trials are numbered in the order asked for, so asking again in that order resumes."""

    runner: TrialRunner
    prefix: str
    folds: Sequence[Fold]
    announce: bool
    """Tell the user of each candidate."""
    tried: list[Candidate] = field(default_factory=list)

    def attempt(
        self,
        label: str,
        design: Design,
        after: Candidate | None = None,
        first_fold_only: bool = False,
    ) -> Candidate:
        """`after` is a candidate whose phases are this design's first."""
        for candidate in self.tried:
            if candidate.design == design:
                return candidate
        trials = []
        for at, fold in enumerate(self.folds[:1] if first_fold_only else self.folds):
            name = f"{self.prefix}{len(self.tried) + 1}" + f"-fold{at + 1}" * (len(self.folds) > 1)
            continues = after.leading.trials[at].name if after else None
            by_phase = self.announce and design.paper_schedule
            trials.append(self.runner.run(name, design, fold, continues, by_phase))
        held_out, part = np.sort(np.concatenate([own.fold[1] for own in trials])), Part(trials)
        task, records = self.runner.task, self.runner.records
        candidate = Candidate(label, task, records, held_out, part.scores(held_out), [part])
        self.tried.append(candidate)
        if self.announce:
            _log.info("%s: %s", label, described(task, candidate.figures))
        return candidate

    def refitted(self, candidate: Candidate) -> Candidate:
        """With each frozen design trained anew on all the bags, held-out ones included."""
        everything = (np.sort(np.concatenate(self.folds[0])), np.zeros(0, int))
        parts = list(candidate.parts)
        for at, part in enumerate(parts):
            if not part.design.fine_tune:
                refit = self.runner.run(f"{self.prefix}refit{at + 1}", part.design, everything)
                parts[at] = replace(part, refit=refit)
        return replace(candidate, parts=parts)

    def leaderboard(self, chosen: Candidate) -> list[dict[str, Any]]:
        """The model first, then every candidate, best first."""
        others = [candidate for candidate in self.tried if candidate.label != chosen.label]
        return [own.row() for own in (chosen, *sorted(others, key=lambda c: -c.figures["score"]))]


def search_folds(records: Records, split: Fold, count: int, seed: int) -> list[Fold]:
    """Of the split's training and validation bags together; for 1, the split itself."""
    bags = np.sort(np.concatenate(split))
    count = min(count, group_count(records, bags))
    return make_folds(records, bags, count, seed) if count > 1 else [split]
