import json

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

from nested_mil_tf.reports import metrics
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.tasks import label_metrics
from nested_mil_tf.tasks.label_metrics import average_precisions
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.train_loop.validation import validation_figures
from tests.nested_mil_tf.reports.builders import (
    BAGS,
    CLASSES,
    assert_figures,
    results_and_model,
    single_label,
)
from tests.tf_records.builders import alternating_bags, records_of, vector_bag


def multi_label(seed=0):
    random = np.random.default_rng(seed)
    targets = (random.random((BAGS, CLASSES)) < 0.4).astype(float)
    return targets, special.expit(2 * targets - 1 + random.normal(size=targets.shape))


def test_single_label_figures_equal_scikit_learn():
    targets, probabilities = single_label()
    found = metrics.all_metrics(*results_and_model(targets, probabilities, False))
    true, given = targets.argmax(axis=1), probabilities.argmax(axis=1)
    sure = probabilities.max(axis=1) >= 0.6
    assert_figures(
        found,
        accuracy=sk.accuracy_score(true, given),
        balanced_accuracy=sk.balanced_accuracy_score(true, given),
        log_loss=sk.log_loss(true, probabilities),
        largest_class_baseline=np.bincount(true).max() / BAGS,
        unflagged_share=sure.mean(),
        unflagged_accuracy=(true == given)[sure].mean(),
    )
    assert found["confusion_matrix"] == sk.confusion_matrix(true, given).tolist()
    precisions = [row["precision"] for row in found["per_class"].values()]
    assert precisions == pytest.approx(sk.precision_score(true, given, average=None))
    assert found["per_configuration"]["view0"] == {
        "bags": BAGS // 4,
        "accuracy": (true == given)[::4].mean(),
    }
    wilson = stats.binomtest((true == given).sum(), BAGS).proportion_ci(method="wilson")
    assert found["accuracy_interval"] == pytest.approx(list(wilson), abs=1e-4)


def test_many_classes_get_a_list_in_place_of_the_matrix():
    classes = np.eye(400)
    found = metrics.all_metrics(
        *results_and_model(classes[[7, 7, 9, 7]], classes[[7, 3, 9, 3]], False)
    )
    assert "confusion_matrix" not in found
    cells = [["class7", "class3", 2], ["class7", "class7", 1], ["class9", "class9", 1]]
    assert found["confusion_cells"] == cells


def test_multi_label_figures_equal_scikit_learn():
    targets, probabilities = multi_label()
    found = metrics.all_metrics(*results_and_model(targets, probabilities, True))
    given = probabilities >= 0.5
    mixed = targets.std(axis=1) > 0
    ranked = np.take_along_axis(targets, np.argsort(-probabilities), axis=1)[mixed]
    assert_figures(
        found,
        mean_ap=sk.average_precision_score(targets, probabilities),
        exact_match=sk.accuracy_score(targets, given),
        micro_f1=sk.f1_score(targets, given, average="micro"),
        macro_f1=sk.f1_score(targets, given, average="macro"),
        hamming_loss=sk.hamming_loss(targets, given),
        one_error=1 - ranked[:, 0].mean(),
        coverage=np.mean([np.flatnonzero(row)[-1] for row in ranked]),
        ranking_loss=sk.label_ranking_loss(targets[mixed], probabilities[mixed]),
        average_precision=sk.label_ranking_average_precision_score(
            targets[mixed], probabilities[mixed]
        ),
    )


def test_a_label_with_no_positives_is_named_and_left_out_of_the_means():
    targets, probabilities = multi_label()
    targets[:, 3] = 0
    probabilities[:, 0] /= 2
    found = metrics.all_metrics(*results_and_model(targets, probabilities, True))
    assert found["labels_without_positives"] == ["class3"]
    assert found["per_class"]["class3"]["ap"] is None
    assert_figures(
        json.loads(json.dumps(found, allow_nan=False)),
        mean_ap=sk.average_precision_score(targets[:, :3], probabilities[:, :3]),
        macro_f1=sk.f1_score(targets[:, :3], probabilities[:, :3] >= 0.5, average="macro"),
    )


def test_a_lone_label_is_scored_as_itself():
    targets, probabilities = (part[:, :1] for part in multi_label())
    found = metrics.all_metrics(*results_and_model(targets, probabilities, True))
    assert_figures(found, micro_f1=sk.f1_score(targets[:, 0], probabilities[:, 0] >= 0.5))
    assert found["coverage"] is None


def test_answers_for_unsure_labels_change_no_figure():
    targets, probabilities = multi_label()
    unsure = (np.random.default_rng(1).random(targets.shape) < 0.3) & (targets == 0)
    found = [
        metrics.all_metrics(
            *results_and_model(targets, np.where(unsure, said, probabilities), True, ~unsure)
        )
        for said in (0.01, 0.99)
    ]
    assert found[0] == found[1]


@pytest.mark.parametrize("seed", range(5))
def test_eleven_point_ap_is_the_mean_of_the_best_precisions(seed):
    targets, scores = (part[:, 0] for part in multi_label(seed))
    hits = np.cumsum(targets[np.argsort(-scores)])
    precision = hits / np.arange(1, BAGS + 1)
    expected = np.mean([precision[10 * hits >= tenth * hits[-1]].max() for tenth in range(11)])
    assert label_metrics.average_precision(targets, scores, True) == pytest.approx(expected)


def test_eleven_point_ap_gives_nothing_free_at_recall_zero():
    found = label_metrics.average_precision(np.array([0, 0, 0, 1]), np.array([4, 3, 2, 1]), True)
    assert found == pytest.approx(0.25)


def test_calibration_error_weighs_bins_by_their_size():
    stated, true = np.array([0.92, 0.98, 1.0, 0.3]), np.array([True, False, True, True])
    assert label_metrics.calibration_error(stated, true) == pytest.approx((2.9 - 2 + 0.7) / 4)


def test_cross_validation_gives_means_and_spreads():
    folds, models = zip(
        *(results_and_model(*single_label(seed), False) for seed in range(3)), strict=True
    )
    found = metrics.cross_validated_metrics(folds, models[0])
    accuracies = [right_bags(models[0], fold).mean() for fold in folds]
    assert_figures(found, accuracy=np.mean(accuracies), accuracy_std=np.std(accuracies), bags=240)


def test_hiding_losses_are_of_complete_bags():
    targets, probabilities = single_label()
    results, model = results_and_model(targets, probabilities, False)
    always_wrong = np.roll(targets, 1, axis=1)
    effects = np.stack([0 * probabilities, probabilities - always_wrong], axis=1)
    found = metrics.view_ablation(results, model, effects)
    accuracy = right_bags(model, results)[np.arange(BAGS) % 4 > 0].mean()
    assert_figures(found["view0"], bags=60, accuracy=accuracy, drop=0)
    assert_figures(found["view1"], accuracy=0, drop=accuracy)


@pytest.mark.parametrize("decimals", [1, 8], ids=["ties", "no ties"])
def test_validation_average_precisions_equal_scikit_learn(decimals):
    targets, scores = multi_label()
    targets[:, 3], scores = 0, scores.round(decimals)
    known = np.random.default_rng(1).random(targets.shape) > 0.2
    expected = [
        sk.average_precision_score(targets[known[:, index], index], scores[known[:, index], index])
        for index in range(3)
    ]
    np.testing.assert_allclose(average_precisions(targets, known, scores), [*expected, np.nan])


def test_validation_figures_by_configuration(tmp_path):
    counts = [{"front": 1, "side": 1}] * 4 + [{"side": 1}] * 2
    records = records_of(tmp_path, alternating_bags(vector_bag, counts))
    scores = np.eye(2)[[0, 1, 0, 0, 0, 0]]
    found = validation_figures(OneLabel.of(records), records, np.arange(6), scores)
    assert_figures(found, accuracy=4 / 6, accuracy_complete=0.75, **{"accuracy/side": 0.5})
    assert_figures(
        validation_figures(OneLabel.of(records), records, np.arange(6), 5 * scores), **found
    )
    better = validation_figures(
        OneLabel.of(records), records, np.arange(6), np.eye(2)[[0, 1, 0, 1, 0, 0]]
    )
    assert better["score"] > found["score"]
