"""Accuracy against the number of labels: with names and chosen cases, and with neither.

Run it as `python -m benchmarks.labelling RECORDS`, on records with one label a case and a test
split. A draw hides every label, and has a random four fifths of the training cases to choose from.
"""

import sys
import tempfile
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from nested_mil_tf.backbones.catalogue import TEXT_BACKBONE
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.prediction.active_learning import choose_cases
from nested_mil_tf.prediction.model_choice import SPOT_SHARE
from nested_mil_tf.train_loop.machine import best_precision
from nested_mil_tf.train_loop.workspace import Memo, Workspace
from nested_mil_tf.training.features import fit_feature_pooling, summarise_bags
from nested_mil_tf.training.recipes import deal_folds, fit_ensemble, fixed_plan
from nested_mil_tf.training.target_setup import learning_problem, starting_config
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.records import Records
from tf_records.splitting.folds import FOLDS

# How many cases are labelled, in all, by the end of each round.
_LABEL_COUNTS = (0, 25, 50, 100)
_DRAWS = 5
_OPTIONS = TrainOptions(recipe="quick", backbone=TEXT_BACKBONE)
_USES_NAMES_BY_TITLE = {"Drawn at random, without names": False, "With names, and chosen": True}


class _Outcome(NamedTuple):
    """What the model of one round gives."""

    test_accuracy: float
    doubts: np.ndarray
    """For each case of the pool, the probability of all classes but the likeliest."""


def main(records_folder: str) -> None:
    """Prints a Markdown table of the mean test accuracies."""
    rounds = _LabellingRounds(Records(records_folder))
    print("| Labelled cases |", " | ".join(map(str, _LABEL_COUNTS)), "|")
    for title, uses_names in _USES_NAMES_BY_TITLE.items():
        draws = [rounds.accuracies(seed, uses_names=uses_names) for seed in range(_DRAWS)]
        cells = [f"{accuracy:.3f}" for accuracy in np.mean(draws, axis=0)]
        print(f"| {title} |", " | ".join(cells), "|", flush=True)
    print(f"With every label: {rounds.accuracy_with_every_label():.3f}")


class _LabellingRounds:
    """Simulates labelling round by round. The photos' features are computed once for all."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._train_bags = records.labelled("train", "validation")
        self._test_bags = records.labelled("test")
        self._config: Any = starting_config(learning_problem(records, _OPTIONS), best_precision())
        self._models = Memo()
        bags = np.union1d(self._train_bags, self._test_bags)
        self._workspace = Workspace(records, bags, models=self._models)
        encoder = self._workspace.encoder(self._config)
        summary = fit_feature_pooling(self._workspace, encoder, bags)
        embeddings = summarise_bags(self._workspace, encoder, summary, bags)
        self._embedding_by_bag = dict(zip(bags, embeddings, strict=True))

    def accuracies(self, seed: int, *, uses_names: bool) -> list[float]:
        """Returns one draw's test accuracy after each round. It is NaN with nothing to go by.

        With the classes' names, active learning chooses the cases. Without, all are random.
        """
        random = np.random.default_rng(seed)
        pool = np.sort(random.permutation(self._train_bags)[: len(self._train_bags) * 4 // 5])
        lots = random.random(len(pool))
        embeddings = np.stack([self._embedding_by_bag[bag] for bag in pool])
        groups = self._records.group_numbers[pool]
        random_share = SPOT_SHARE if uses_names else 1
        is_labelled = np.zeros(len(pool), bool)
        doubts = np.zeros(len(pool))
        accuracies = []
        for count in _LABEL_COUNTS:
            if count:
                left = np.flatnonzero(~is_labelled)
                wanted = count - is_labelled.sum()
                drawn, picked = choose_cases(
                    lots[left], doubts[left], embeddings[left], groups[left], wanted, random_share
                )
                is_labelled[left[[*drawn, *picked]]] = True
            elif not uses_names:
                accuracies.append(np.nan)
                continue
            accuracy, doubts = self._train(pool[is_labelled], pool, uses_names=uses_names)
            accuracies.append(accuracy)
        return accuracies

    def accuracy_with_every_label(self) -> float:
        return self._train(self._train_bags, self._train_bags, uses_names=False).test_accuracy

    def _train(self, labelled: np.ndarray, pool: np.ndarray, *, uses_names: bool) -> _Outcome:
        """Makes the model that `quick` would, if only the `labelled` bags had labels."""
        records = self._with_labels_alone(labelled, uses_names=uses_names)
        workspace = Workspace(records, pool, models=self._models)
        workspace.memo = self._workspace.memo  # It holds the features.
        plan = fixed_plan(replace(self._config, tries_names=uses_names), _OPTIONS, FOLDS)
        no_validation_bags = labelled[:0]
        split = np.sort(labelled), no_validation_bags
        with tempfile.TemporaryDirectory() as folder:
            runner = TrialRunner(workspace.with_folds(deal_folds(workspace, split, plan)), folder)
            ensemble = fit_ensemble(runner, plan, split)
            pool_scores, _ = ensemble.score(runner, pool)
            test_scores, _ = ensemble.score(runner, self._test_bags)
        true_classes = self._records.label_matrix(self._test_bags).argmax(axis=1)
        accuracy = float(np.mean(test_scores.argmax(axis=1) == true_classes))
        return _Outcome(accuracy, 1 - special.softmax(pool_scores, axis=1).max(axis=1))

    def _with_labels_alone(self, labelled: np.ndarray, *, uses_names: bool) -> Records:
        """Returns the records with every other bag's label hidden.

        For `uses_names`, classes that the records do not describe are described by their names.
        """
        schema = self._records.schema
        if uses_names and not schema.target.class_descriptions:
            descriptions = {name: name for name in schema.target.classes}
            target = replace(schema.target, class_descriptions=descriptions)
            schema = replace(schema, targets=(target,))
        kept = set(labelled.tolist())
        entries = [
            entry if position in kept else replace(entry, targets=(None,))
            for position, entry in enumerate(self._records.entries)
        ]
        return self._records.view(schema, entries)


if __name__ == "__main__":
    main(sys.argv[1])
