"""What a review threshold is worth when the backbone answers in another precision.

    python -m benchmarks.precisions RECORDS BACKBONE IMAGE_SIZE TARGET_ACCURACY

A linear head is fitted in folds on each precision's features, and its threshold on the held-out
scores. The same heads then score the same held-out cases from another precision's features.
"""

import sys
from dataclasses import replace
from itertools import permutations

import numpy as np

from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.learners.linear import LinearLearner
from nested_mil_tf.learners.targets import Targets
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.tasks.base import HeldOut
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.features import fit_summary, summarise_bags
from nested_mil_tf.training.target_setup import assignment_for, starting_config
from tf_records.records import Records
from tf_records.splitting.folds import Folds


def main(folder: str, backbone: str, image_size: int, target_accuracy: float) -> None:
    records = Records(folder)
    workspace = Workspace(records, records.labelled("train", "validation"))
    bags, task = workspace.bags, workspace.task
    options = TrainOptions(recipe="quick", backbone=backbone, image_size=image_size)
    exact = starting_config(assignment_for(records, options), "float32")
    exact = replace(exact, may_quantise=False)
    encoders = {
        "float32": workspace.encoder(exact),
        "bfloat16": workspace.encoder(replace(exact, precision="bfloat16")),
        "int8": workspace.encoder(replace(exact, may_quantise=True)),
    }
    assignment = Folds.deal(records, bags, seed=0)
    truth, folds = task.truth(records, bags), assignment.of_rows(bags)
    error_cues = error_cues_from(records.counts[bags])
    print(f"{len(bags)} held-out cases, {backbone} at {image_size} px, target {target_accuracy}")
    for trained, served in permutations(encoders, 2):
        summary = fit_summary(workspace, encoders[trained], bags)
        features = summarise_bags(workspace, encoders[trained], summary, bags)
        fit = LinearLearner().fit(features, Targets.unweighted(task, truth), folds)
        served_features = summarise_bags(workspace, encoders[served], summary, bags)
        served_scores = fit.out_of_fold.scores.copy()
        for head, (_, rows) in zip(fit.fold_models, folds, strict=True):
            served_scores[rows] = head(served_features[rows])
        held_out = HeldOut(
            bags,
            fit.out_of_fold.scores,
            error_cues,
            truth,
            folds=assignment.numbers[bags],
            trained_on=truth,
            groups=records.group_numbers[bags],
            recorded=truth.targets,
            is_evidence=records.fair(bags),
        )
        calibration = task.calibrate(held_out, {"target_accuracy": target_accuracy})
        given, passes, outcomes = [], [], []
        for scores in (fit.out_of_fold.scores, served_scores):
            decision = calibration.decide(calibration.estimates(scores, error_cues))
            given.append(decision.given.numpy())
            passes.append(~decision.unsure.numpy())
            right = (given[-1] == truth.targets).all(axis=1)[passes[-1]]
            outcomes.append(f"{right.sum()} of {len(right)}")
        move = np.std(served_scores - fit.out_of_fold.scores) / np.std(fit.out_of_fold.scores)
        print(
            f"Trained in {trained}, served in {served}: scores move by {move:.1%} of their spread; "
            f"{(given[0] != given[1]).any(axis=1).sum()} answers and "
            f"{(passes[0] != passes[1]).sum()} flags change; unflagged and right: "
            f"{outcomes[0]}, then {outcomes[1]}"
        )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
