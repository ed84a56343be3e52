import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.regions import mean_of_regions
from nested_mil_tf.review.out_of_distribution import OutOfDistribution
from nested_mil_tf.review.view_worth import ViewWorth

MIXING = np.random.default_rng(0).normal(size=(4, 40))


def features(random, count):
    usual = random.normal(size=(count, 4)) @ MIXING + random.normal(0, 0.3, (count, 40))
    return (usual + 5).astype(np.float32)


def fitted_to(features, same_units):
    return OutOfDistribution.fit(features, np.arange(len(features)), same_units)


def test_oddness_is_the_log_of_what_the_first_axes_leave():
    random = np.random.default_rng(0)
    train, new = features(random, 40), features(random, 5)
    centre, spread = train.mean(axis=0), train.std(axis=0)
    axes = np.linalg.svd((train - centre) / spread)[2][:4]
    centred = (new - centre) / spread
    expected = np.log(((centred - centred @ axes.T @ axes) ** 2).sum(axis=1))
    np.testing.assert_allclose(fitted_to(train, False).scores(new), expected, atol=1e-3)


def test_few_ordinary_cases_are_unfamiliar_and_one_strange_instance_is_named():
    random = np.random.default_rng(0)
    fitted = fitted_to(features(random, 2000), same_units=False)
    held_out = fitted.scores(features(random, 3000))
    fitted = fitted.with_thresholds(held_out, np.arange(3000) // 3)
    new = features(random, 3000)
    new[1] = random.normal(5, 2, 40)
    new[3] = 5 + 30 * MIXING[0]
    scores = tf.reshape(fitted.scores(new), [-1, 3])
    unfamiliar, named = fitted.flag(scores, tf.ones_like(scores, tf.bool))
    assert np.all(unfamiliar[:2]) and named[0, 1] and named[1, 0]
    assert np.mean(unfamiliar[2:]) < 0.03
    assert not np.any(fitted.flag(scores, tf.zeros_like(scores, tf.bool))[0])


def test_its_size_does_not_grow_with_the_training_set():
    random = np.random.default_rng(0)
    few, many = (fitted_to(features(random, count), True) for count in (30, 3000))
    assert [array.shape for array in vars(few).values()] == [
        array.shape for array in vars(many).values()
    ]


def test_its_axes_neither_span_few_cases_nor_point_at_a_wild_one():
    cases = np.random.default_rng(0).normal(size=(40, 400)).astype(np.float32)
    cases[0, :100] += 20
    fitted = OutOfDistribution.fit(cases.repeat(6, axis=0), np.arange(240) // 6, same_units=True)
    centred = cases / np.linalg.norm(cases, axis=1, keepdims=True) - fitted.centre
    along = centred / np.linalg.norm(centred, axis=1, keepdims=True) @ fitted.axes
    assert np.abs(along).max() < 0.8 and np.square(along).sum(axis=1).max() < 0.9


def test_padding_regions_change_no_overview():
    embedded = tf.constant([[[1.0], [3.0], [99.0]]])
    regions = tf.constant([[[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0, 0, 0, 0]]], tf.float32)
    assert mean_of_regions(embedded, {"regions": regions}).numpy().tolist() == [[2.0]]


def test_the_view_asked_for_follows_the_class_and_is_never_a_useless_one():
    random = np.random.default_rng(0)
    classes = np.eye(2)[np.arange(400) % 2]
    gains = np.column_stack([classes, np.full(400, -0.05)]) + random.normal(0, 0.2, (400, 3))
    worth = ViewWorth.fit(classes, np.ones((400, 3), bool), gains)
    present = tf.constant([[False, False, True], [False, False, True], [True, True, False]])
    asked = worth.best_missing(tf.constant([[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]]), present)
    assert asked.numpy().tolist() == [0, 1, -1]


def test_the_thresholds_stay_within_reach_when_the_score_has_a_long_low_tail():
    scores = -np.random.default_rng(0).exponential(size=3000)
    fitted = fitted_to(features(np.random.default_rng(0), 30), same_units=True)
    assert fitted.with_thresholds(scores, np.arange(3000) // 5).thresholds.max() < 0.01
