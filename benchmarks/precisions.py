"""What a review threshold, or an interval, is worth when the backbone answers in another precision.

    python -m benchmarks.precisions RECORDS BACKBONE IMAGE_SIZE TARGET_ACCURACY

A linear head is fitted in folds on each precision's features. The same heads then score the same
held-out cases from another precision's features. For each target, the first lines say what changes
if a threshold is simply kept. The last say how often the promise holds for answers in float32, when
the threshold is fitted as `train` does, on cases that are drawn from those at random.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np

from nested_mil_tf.calibration.base import Calibration, Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet
from nested_mil_tf.calibration.float32_moves import estimated_moves, moves_matter, sample_size
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy, TargetPolicy
from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.encoders.quantised import in_precision
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.tasks.labels import LabelTask
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.features import fit_feature_pooling, summarise_bags
from nested_mil_tf.training.target_setup import learning_problem, starting_config
from tf_records.records import Records
from tf_records.splitting.folds import FoldAssignment

_PRECISIONS: tuple[BackbonePrecision, ...] = ("float32", "bfloat16", "int8")
_DRAWS = 200


class HeldOut:
    """Holds one target's held-out cases, as heads of one precision score them from another."""

    def __init__(self, records: Records, backbone: str, image_size: int, accuracy: float) -> None:
        workspace = Workspace(records, records.labelled("train", "validation"))
        self._workspace = workspace.with_folds(FoldAssignment.deal(records, workspace.bags, seed=0))
        options = TrainOptions(recipe="quick", backbone=backbone, image_size=image_size)
        self._config = starting_config(learning_problem(records, options), "float32")
        self._task = workspace.task
        self.has_labels = isinstance(self._task, LabelTask)
        policy = ReviewPolicy(target_accuracy=accuracy) if self.has_labels else ReviewPolicy()
        self._policy: TargetPolicy = self._task.read_policy(policy)

    def cases(self, trained: BackbonePrecision, served: BackbonePrecision) -> CalibrationSet:
        """Returns the cases, scored from `served` features by heads that learnt from `trained`."""
        workspace = self._workspace
        records = workspace.records
        bags = workspace.bags
        trained_on = workspace.encoder(in_precision(self._config, trained))
        served_by = workspace.encoder(in_precision(self._config, served))
        truth = self._task.truth(records, bags)
        folds = workspace.folds.of_rows(bags)
        summary = fit_feature_pooling(workspace, trained_on, bags)
        features = summarise_bags(workspace, trained_on, summary, bags)
        fit = LinearLearner().fit(features, Targets.unweighted(self._task, truth), folds)
        served_features = summarise_bags(workspace, served_by, summary, bags)
        scores = fit.out_of_fold.scores.copy()
        for head, (_, held_out) in zip(fit.fold_models, folds, strict=True):
            scores[held_out] = head(served_features[held_out])
        return CalibrationSet(
            bags=bags,
            scores=scores,
            error_cues=error_cues_from(records.counts[bags]),
            truth=truth,
            folds=workspace.folds.numbers[bags],
            trained_on=truth,
            groups=records.group_numbers[bags],
            recorded=self._task.recorded(records, bags).targets,
            is_evidence=records.is_fair_sample(bags),
        )

    def describe_changes(self, trained: BackbonePrecision, served: BackbonePrecision) -> str:
        """Returns how scores, answers and flags change when the threshold is kept."""
        cases = self.cases(trained, trained)
        moved = self.cases(trained, served)
        calibration = self._task.calibrate(cases, self._policy)

        def right_of_unflagged(decision: Decision) -> str:
            is_right = (decision.given == cases.truth.targets).all(axis=1)[~decision.unsure]
            return f"{is_right.sum()} of {len(is_right)}"

        before = _decide(calibration, cases)
        after = _decide(calibration, moved)
        move = np.std(moved.scores - cases.scores) / np.std(cases.scores)
        return (
            f"scores move by {move:.1%} of their spread; "
            f"{(before.given != after.given).any(axis=1).sum()} answers and "
            f"{(before.unsure != after.unsure).sum()} flags change; unflagged and right: "
            f"{right_of_unflagged(before)}, then {right_of_unflagged(after)}"
        )

    def describe_promise(self, trained: BackbonePrecision, draws: int = _DRAWS) -> str:
        """Returns how float32 answers fare over many draws of the cases to calibrate on.

        All the cases stand for those to come, so each draw's true figure is known.
        """
        cases = self.cases(trained, trained)
        answered = self.cases(trained, "float32")
        count = len(cases.bags)
        random = np.random.default_rng(0)
        shares = []
        rescorings = 0
        for _ in range(draws):
            rows = random.integers(count, size=count)
            drawn = replace(cases.of_rows(rows), groups=np.arange(count))
            moves = answered.scores[rows] - drawn.scores
            size = sample_size(count)
            losses_of = partial(self._task.bag_losses, truth=drawn.truth)
            if moves_matter(losses_of, drawn.scores, moves[:size]):
                rescorings += 1
            else:
                rest = drawn.scores[size:]
                moves[size:] = estimated_moves(rest, drawn.scores[:size], moves[:size])
            drawn = replace(drawn, scores=drawn.scores + moves)
            shares.append(self._shares(self._task.calibrate(drawn, self._policy), answered))
        right, unflagged = np.transpose(shares)
        promised = self._policy.target_accuracy if self.has_labels else self._policy.interval_share
        return (
            f"{np.mean(right >= promised):.1%} of {draws} draws reach {promised}; on average "
            f"{right.mean():.2%} are right of {unflagged.mean():.1%} unflagged; {rescorings} draws "
            "score every case again"
        )

    def _shares(self, calibration: Calibration, cases: CalibrationSet) -> tuple[float, float]:
        """Returns the share of unflagged answers that are right, and the share that is unflagged.

        An interval is right if it holds the amount.
        """
        decision = _decide(calibration, cases)
        if self.has_labels:
            is_right = (decision.given == cases.truth.targets).all(axis=1)
        else:
            _, low, high = decision.given.T
            is_right = (low <= cases.recorded[:, 0]) & (cases.recorded[:, 0] <= high)
        is_unflagged = ~decision.unsure
        return is_right[is_unflagged].mean() if is_unflagged.any() else 1.0, is_unflagged.mean()


def _decide(calibration: Calibration, cases: CalibrationSet) -> Decision:
    return calibration.decide(calibration.estimates(cases.scores, cases.error_cues))


def main(records_folder: str, backbone: str, image_size: int, target_accuracy: float) -> None:
    """Prints the lines of each target of the records."""
    for records in Records(records_folder).by_target:
        print(f"{records.schema.target.name or 'The target'}, {backbone} at {image_size} px")
        held_out = HeldOut(records, backbone, image_size, target_accuracy)
        if held_out.has_labels:
            for trained, served in permutations(_PRECISIONS, 2):
                changes = held_out.describe_changes(trained, served)
                print(f"Trained in {trained}, served in {served}: {changes}")
        for trained in ("float32", "int8"):
            print(f"Trained in {trained}: {held_out.describe_promise(trained)}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
