import numpy as np
import tensorflow as tf

from nested_mil_tf.inputs.regions import mean_of_regions
from nested_mil_tf.screening.familiarity import Familiarity
from nested_mil_tf.screening.view_worth import ViewWorth

MIXING = np.random.default_rng(0).normal(size=(4, 40))


def features(random, count):
    usual = random.normal(size=(count, 4)) @ MIXING + random.normal(0, 0.3, (count, 40))
    return (usual + 5).astype(np.float32)


def test_oddness_is_the_log_of_what_the_first_axes_leave():
    random = np.random.default_rng(0)
    train, new = features(random, 40), features(random, 5)
    centre, spread = train.mean(axis=0), train.std(axis=0)
    axes = np.linalg.svd((train - centre) / spread)[2][:4]
    centred = (new - centre) / spread
    expected = np.log(((centred - centred @ axes.T @ axes) ** 2).sum(axis=1))
    np.testing.assert_allclose(Familiarity.fitted(train, False).oddness(new), expected, atol=1e-3)


def test_few_ordinary_cases_are_unfamiliar_and_one_strange_instance_is_named():
    random = np.random.default_rng(0)
    fitted = Familiarity.fitted(features(random, 2000), same_units=False)
    held_out = fitted.oddness(features(random, 3000)).numpy()
    fitted = fitted.with_bars(held_out, np.arange(3000) // 3)
    new = features(random, 3000)
    new[1] = random.normal(5, 2, 40)
    new[3] = 5 + 30 * MIXING[0]
    oddness = tf.reshape(fitted.oddness(new), [-1, 3])
    unfamiliar, named = fitted.judge(oddness, tf.ones_like(oddness, tf.bool))
    assert np.all(unfamiliar[:2]) and named[0, 1] and named[1, 0]
    assert np.mean(unfamiliar[2:]) < 0.03
    assert not np.any(fitted.judge(oddness, tf.zeros_like(oddness, tf.bool))[0])


def test_its_size_does_not_grow_with_the_training_set():
    random = np.random.default_rng(0)
    few, many = (Familiarity.fitted(features(random, count), True) for count in (30, 3000))
    assert [own.shape for own in vars(few).values()] == [own.shape for own in vars(many).values()]


def test_padding_regions_change_no_overview():
    embedded = tf.constant([[[1.0], [3.0], [99.0]]])
    regions = tf.constant([[[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0, 0, 0, 0]]], tf.float32)
    assert mean_of_regions(embedded, {"regions": regions}).numpy().tolist() == [[2.0]]


def test_the_view_asked_for_follows_the_class_and_is_never_a_useless_one():
    random = np.random.default_rng(0)
    classes = np.eye(2)[np.arange(400) % 2]
    gains = np.column_stack([classes, np.full(400, -0.05)]) + random.normal(0, 0.2, (400, 3))
    worth = ViewWorth.fitted(classes, np.ones((400, 3), bool), gains)
    present = tf.constant([[False, False, True], [False, False, True], [True, True, False]])
    asked = worth.best_missing(tf.constant([[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]]), present)
    assert asked.numpy().tolist() == [0, 1, -1]


def test_the_bars_stay_within_reach_when_oddness_has_a_long_low_tail():
    oddness = -np.random.default_rng(0).exponential(size=3000)
    fitted = Familiarity.fitted(features(np.random.default_rng(0), 30), same_units=True)
    assert fitted.with_bars(oddness, np.arange(3000) // 5).bars.max() < 0.01
