"""What a review threshold is worth when the backbone answers in another precision.

    python -m benchmarks.precisions RECORDS BACKBONE IMAGE_SIZE TARGET_ACCURACY

A linear head is fitted in folds on each precision's features, and its threshold on the out-of-fold
scores. The same heads then score the same held-out cases from another precision's features.
"""

import sys
from dataclasses import replace
from itertools import permutations

import numpy as np

from nested_mil_tf.calibration.base import Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet
from nested_mil_tf.calibration.policy.review_policy import TargetPolicy
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.quantised import float32_config
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.features import fit_feature_pooling, summarise_bags
from nested_mil_tf.training.target_setup import learning_problem, starting_config
from tf_records.records import Records
from tf_records.splitting.folds import FoldAssignment


def main(records_folder: str, backbone: str, image_size: int, target_accuracy: float) -> None:
    """Prints a line for each precision to train in and each other one to answer in."""
    records = Records(records_folder)
    workspace = Workspace(records, records.labelled("train", "validation"))
    workspace = workspace.with_folds(FoldAssignment.deal(records, workspace.bags, seed=0))
    options = TrainOptions(recipe="quick", backbone=backbone, image_size=image_size)
    in_float32 = float32_config(starting_config(learning_problem(records, options), "float32"))
    encoders = {
        "float32": workspace.encoder(in_float32),
        "bfloat16": workspace.encoder(replace(in_float32, precision="bfloat16")),
        "int8": workspace.encoder(replace(in_float32, may_quantise=True)),
    }
    count = len(workspace.bags)
    print(f"{count} held-out cases, {backbone} at {image_size} px, target {target_accuracy}")
    for trained, served in permutations(encoders, 2):
        changes = _describe_changes(workspace, encoders[trained], encoders[served], target_accuracy)
        print(f"Trained in {trained}, served in {served}: {changes}")


def _describe_changes(
    workspace: Workspace, trained_on: Encoder, served_by: Encoder, target_accuracy: float
) -> str:
    """Returns how scores, answers and flags change when heads answer by another encoder."""
    bags = workspace.bags
    truth = workspace.task.truth(workspace.records, bags)
    folds = workspace.folds.of_rows(bags)
    summary = fit_feature_pooling(workspace, trained_on, bags)
    features = summarise_bags(workspace, trained_on, summary, bags)
    fit = LinearLearner().fit(features, Targets.unweighted(workspace.task, truth), folds)
    trained_scores = fit.out_of_fold.scores
    served_features = summarise_bags(workspace, served_by, summary, bags)
    served_scores = trained_scores.copy()
    for head, (_, held_out) in zip(fit.fold_models, folds, strict=True):
        served_scores[held_out] = head(served_features[held_out])

    cases = _calibration_set(workspace, trained_scores)
    calibration = workspace.task.calibrate(cases, TargetPolicy(target_accuracy=target_accuracy))

    def decide(scores: np.ndarray) -> Decision:
        return calibration.decide(calibration.estimates(scores, cases.error_cues))

    def right_of_unflagged(decision: Decision) -> str:
        is_right = (decision.given == truth.targets).all(axis=1)[~decision.unsure]
        return f"{is_right.sum()} of {len(is_right)}"

    before = decide(trained_scores)
    after = decide(served_scores)
    move = np.std(served_scores - trained_scores) / np.std(trained_scores)
    return (
        f"scores move by {move:.1%} of their spread; "
        f"{(before.given != after.given).any(axis=1).sum()} answers and "
        f"{(before.unsure != after.unsure).sum()} flags change; unflagged and right: "
        f"{right_of_unflagged(before)}, then {right_of_unflagged(after)}"
    )


def _calibration_set(workspace: Workspace, scores: np.ndarray) -> CalibrationSet:
    """Returns the workspace's bags with these out-of-fold scores, to fit a threshold on."""
    records = workspace.records
    bags = workspace.bags
    truth = workspace.task.truth(records, bags)
    return CalibrationSet(
        bags=bags,
        scores=scores,
        error_cues=error_cues_from(records.counts[bags]),
        truth=truth,
        folds=workspace.folds.numbers[bags],
        trained_on=truth,
        groups=records.group_numbers[bags],
        recorded=truth.targets,
        is_evidence=records.is_fair_sample(bags),
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
