import numpy as np
import pytest
from scipy import special
from sklearn.metrics import cohen_kappa_score

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.methods.miml.losses import square_loss
from nested_mil_tf.reports import metrics
from nested_mil_tf.tasks.ordered import Ordered
from tests.nested_mil_tf.builders import describe, model_without_members
from tests.nested_mil_tf.reports.builders import assert_figures, results_and_model, single_label
from tests.tf_records.builders import records_of, vector_bag

TASK = Ordered(list("abcd"))
EACH = np.eye(4, dtype=np.float32)


def test_a_nearer_miss_costs_less_with_both_methods(tmp_path):
    records = records_of(tmp_path, [vector_bag(n, {"all": 1}, (n,)) for n in "abcd"], "ordered")
    always_the_first = TASK.truth(records, np.zeros(4, int))
    for losses in (
        TASK.losses(4 * EACH, *always_the_first),
        square_loss(2 * EACH - 1, *always_the_first).values,
    ):
        assert (np.diff(np.sum(losses, axis=1)) > 0).all()
    assert (TASK.recorded(records, np.arange(4)).known == 1).all()


def test_the_loss_is_the_cross_entropy_with_a_shared_target():
    scores = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    shares = 0.25 ** np.abs(np.arange(4) - np.arange(4)[:, None])
    expected = -(shares * special.log_softmax(scores, 1)).sum(1) / shares.sum(1)
    np.testing.assert_allclose(np.sum(TASK.losses(scores, EACH, EACH), 1), expected, rtol=1e-5)


def test_of_equally_accurate_models_the_nearer_is_chosen():
    truth = Truth(EACH[[0] * 10], np.ones((10, 4)))
    near, far = (TASK.figures(EACH[[0] * 7 + [miss] * 3], truth, {}) for miss in (1, 3))
    assert near["accuracy"] == far["accuracy"] and near["score"] > far["score"]
    assert (near["mean_steps_off"], far["mean_steps_off"]) == pytest.approx((0.3, 0.9))


def test_figures_equal_scikit_learn():
    targets, probabilities = single_label()
    results, _ = results_and_model(targets, probabilities, False)
    true, given = targets.argmax(axis=1), probabilities.argmax(axis=1)
    assert_figures(
        metrics.all_metrics(results, model_without_members(describe(2, 4, "ordered"))),
        mean_steps_off=np.abs(true - given).mean(),
        within_one_step=(np.abs(true - given) < 2).mean(),
        quadratic_kappa=cohen_kappa_score(true, given, weights="quadratic"),
    )
