"""Accuracy against the number of labels: with names and chosen cases, and with neither.

Run it as `python -m benchmarks.labelling RECORDS`, on records with one label a case and a test
split. A draw hides every label, and has a random four fifths of the training cases to choose from.
"""

import copy
import sys
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from nested_mil_tf.backbones.catalogue import KNOWS_NAMES
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.prediction.active_learning import choose
from nested_mil_tf.prediction.model_choice import SPOT_SHARE
from nested_mil_tf.train_loop.machine import best_precision
from nested_mil_tf.train_loop.workspace import Memo, Workspace
from nested_mil_tf.training.features import fit_summary, summarise_bags
from nested_mil_tf.training.recipes import deal_folds, fit_ensemble, fixed_plan
from nested_mil_tf.training.target_setup import assignment_for, starting_config
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.records import Records

_COUNTS, _DRAWS = (0, 25, 50, 100), 5
_OPTIONS = TrainOptions(recipe="quick", backbone=KNOWS_NAMES)


class _Rounds:
    def __init__(self, records: Records) -> None:
        self.records, self.test, self._models = records, records.labelled("test"), Memo()
        self._train = records.labelled("train", "validation")
        self._config: Any = starting_config(assignment_for(records, _OPTIONS), best_precision())
        every = np.union1d(self._train, self.test)
        self._whole = workspace = Workspace(records, every, models=self._models)
        encoder = workspace.encoder(self._config)
        looks = summarise_bags(workspace, encoder, fit_summary(workspace, encoder, every), every)
        self._looks = dict(zip(every, looks, strict=True))

    def scores(self, labelled: np.ndarray, pool: np.ndarray, named: bool) -> list[np.ndarray]:
        """Of the pool and of the test cases, by the model that `quick` would make."""
        records, data = copy.copy(self.records), self.records.description
        names = dict(zip(data.classes, data.classes, strict=True)) if named else {}
        records.description = replace(data, class_descriptions=data.class_descriptions or names)
        known = set(labelled.tolist())
        records.entries = [
            own if at in known else replace(own, labels=None)
            for at, own in enumerate(records.entries)
        ]
        workspace = Workspace(records, pool, models=self._models)
        workspace.memo = self._whole.memo
        with tempfile.TemporaryDirectory() as folder:
            plan = fixed_plan(replace(self._config, tries_names=named), _OPTIONS, 5)
            split = np.sort(labelled), labelled[:0]
            runner = TrialRunner(workspace.with_folds(deal_folds(workspace, split, plan)), folder)
            ensemble = fit_ensemble(runner, plan, split)
            return [ensemble.score(runner, bags)[0] for bags in (pool, self.test)]

    def accuracies(self, seed: int, named: bool) -> list[float]:
        random = np.random.default_rng(seed)
        pool = np.sort(random.permutation(self._train)[: len(self._train) * 4 // 5])
        lots, labelled, found = random.random(len(pool)), np.zeros(len(pool), bool), []
        doubts, looks = np.zeros(len(pool)), np.stack([self._looks[bag] for bag in pool])
        for count in _COUNTS:
            left = np.flatnonzero(~labelled)
            groups = self.records.group_numbers[pool[left]]
            chosen = choose(
                lots[left],
                doubts[left],
                looks[left],
                groups,
                count - labelled.sum(),
                SPOT_SHARE if named else 1,
            )
            labelled[left[[*chosen[0], *chosen[1]]] if count else []] = True
            if not (count or named):
                found.append(np.nan)
                continue
            of_pool, of_test = self.scores(pool[labelled], pool, named)
            doubts = 1 - special.softmax(of_pool, axis=1).max(axis=1)
            found.append(self._accuracy(of_test))
        return found

    def with_every_label(self) -> float:
        return self._accuracy(self.scores(self._train, self._train, False)[1])

    def _accuracy(self, scores: np.ndarray) -> float:
        return float(
            np.mean(scores.argmax(axis=1) == self.records.targets(self.test).argmax(axis=1))
        )


def main(folder: str) -> None:
    rounds = _Rounds(Records(folder))
    print("| Labelled cases |", " | ".join(map(str, _COUNTS)), "|")
    for title, named in (
        ("Drawn at random, without names", False),
        ("With names, and chosen", True),
    ):
        means = np.mean([rounds.accuracies(seed, named) for seed in range(_DRAWS)], axis=0)
        print(f"| {title} |", " | ".join(f"{own:.3f}" for own in means), "|", flush=True)
    print(f"With every label: {rounds.with_every_label():.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
