import numpy as np
import pytest

from tests.tf_records.builders import alternating_bags, records_of, vector_bag
from tf_records.pipeline.batch_plans import (
    CENTRE,
    EMPTY,
    MIRRORED,
    OPEN,
    Sampling,
    default_slots,
    epoch_plans,
    single_photo_plans,
    whole_bag_plans,
)
from tf_records.pipeline.fill import filled_plans

COUNTS = [(6, 2, 1)] * 9 + [(1, 2, 0)] * 5 + [(0, 1, 4)] * 5 + [(2, 0, 0)] * 3 + [(0, 0, 1)]
BAGS = np.arange(len(COUNTS))
SLOTS = [3, 5, 2]
FILLS = ["masked", "reproduction", "random", "optimization"]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    counts = [dict(zip("xyz", bag, strict=True)) for bag in COUNTS]
    return records_of(tmp_path_factory.mktemp("records"), alternating_bags(vector_bag, counts))


def epoch(records, seed=0, bags=BAGS, richest_first=False, **sampling):
    random = np.random.default_rng(seed)
    planned = epoch_plans(records, bags, Sampling(SLOTS, **sampling), 4, random, richest_first)
    return list(filled_plans(planned))


def assert_slots_hold_their_instances(records, plan):
    places, sub_bags, _ = np.nonzero(plan.slots >= 0)
    named = plan.slots[plan.slots >= 0]
    assert set(named) == set(range(len(plan.rows)))
    np.testing.assert_array_equal(records.locate(plan.rows[named]), [plan.bags[places], sub_bags])


@pytest.mark.parametrize("hide_rate", [0, 0.5])
@pytest.mark.parametrize("fill", FILLS)
def test_an_epoch_has_each_bag_once_in_batches_of_one_configuration(records, fill, hide_rate):
    plans = epoch(records, fill=fill, hide_rate=hide_rate, random_crops=True, mirror=True)
    assert sorted(np.concatenate([plan.bags for plan in plans])) == list(BAGS)
    for plan in plans:
        assert len(plan.bags) <= 4
        assert ((plan.slots >= 0).any(axis=2) == plan.configuration).all()
        assert_slots_hold_their_instances(records, plan)


@pytest.mark.parametrize("fill", FILLS)
def test_fills_use_as_many_distinct_photos_as_fit(records, fill):
    for plan in epoch(records, fill=fill):
        counts = records.counts[plan.bags]
        taken = np.minimum(counts, SLOTS)
        distinct = [[len(set(plan.rows[slots[slots >= 0]])) for slots in bag] for bag in plan.slots]
        np.testing.assert_array_equal(distinct, taken)
        used = taken if fill == "masked" else (counts > 0) * SLOTS
        np.testing.assert_array_equal((plan.slots != EMPTY).sum(axis=2), used)


def test_copies_are_listed_once(records):
    (plan,) = epoch(records, bags=np.array([9]), fill="optimization")
    assert np.sort(plan.slots[0, :2]).tolist() == [[EMPTY, EMPTY, 0, 0, 0], [OPEN, 1, 1, 2, 2]]
    assert sorted(plan.rows) == records.rows(np.array([9])).tolist()


@pytest.mark.parametrize("fill", FILLS[1:])
def test_a_replicas_share_is_filled_as_the_whole_batch_would_be(records, fill):
    def contents(plan):
        (filled,) = filled_plans([plan])
        return np.where(
            filled.slots >= 0,
            (1000 * filled.rows + filled.crops)[np.maximum(filled.slots, 0)],
            filled.slots,
        )

    (plan,) = epoch_plans(records, BAGS[9:14], Sampling(SLOTS, fill), 8, np.random.default_rng(0))
    np.testing.assert_array_equal(contents(plan.of_bags(slice(1, None, 2))), contents(plan)[1::2])


def test_richest_configurations_come_first_and_ties_at_random(records):
    second_places = set()
    for seed in range(10):
        order = [plan.configuration for plan in epoch(records, seed, richest_first=True)]
        assert list(map(sum, order)) == sorted(map(sum, order), reverse=True)
        second_places.add(next(present for present in order if sum(present) == 2))
    assert second_places == {(True, True, False), (False, True, True)}


def test_otherwise_configurations_are_mixed(records):
    assert {sum(epoch(records, seed)[0].configuration) for seed in range(20)} == {1, 2, 3}


def test_each_epoch_samples_too_many_photos_afresh(records):
    def sample(seed):
        (plan,) = epoch(records, seed, bags=np.array([0]))
        return frozenset(plan.rows[plan.slots[0, 0, :3]].tolist())

    samples = [sample(seed) for seed in range(20)]
    assert sample(0) == samples[0]
    assert len(set(samples)) > 8
    assert frozenset.union(*samples) == set(range(6))


def test_hiding_always_keeps_a_photo(records):
    plans = epoch(records, hide_rate=0.7)
    assert all((plan.slots >= 0).any(axis=(1, 2)).all() for plan in plans)
    shown = sum(len(plan.rows) for plan in plans)
    assert shown < np.minimum(COUNTS, SLOTS).sum()


def test_crops_vary_only_when_asked(records):
    def crops(**sampling):
        return set(np.concatenate([plan.crops for plan in epoch(records, **sampling)]))

    assert crops() == {CENTRE}
    assert crops(mirror=True) == {CENTRE, CENTRE + MIRRORED}
    assert len(crops(random_crops=True)) > 30
    assert max(crops(random_crops=True)) < MIRRORED


@pytest.mark.parametrize("instances_per_batch", [1, 20, 1000])
def test_whole_bag_plans_keep_the_order_and_every_instance(records, instances_per_batch):
    bags = BAGS[::-1]
    plans = whole_bag_plans(records, bags, instances_per_batch)
    assert list(np.concatenate([plan.bags for plan in plans])) == list(bags)
    assert sorted(np.concatenate([plan.rows for plan in plans])) == list(range(np.sum(COUNTS)))
    for plan in plans:
        assert_slots_hold_their_instances(records, plan)
        assert len(plan.rows) < instances_per_batch + 9


def test_single_photo_batches_show_each_photo_once_to_its_own_tower(records):
    plans = single_photo_plans(records, BAGS, Sampling(SLOTS), 8, np.random.default_rng(0))
    assert sorted(np.concatenate([plan.rows for plan in plans])) == list(range(np.sum(COUNTS)))
    for plan in plans:
        assert ((plan.slots >= 0).sum(axis=(1, 2)) == 1).all()
        assert len(plan.bags) == len(plan.rows) <= 8
        assert_slots_hold_their_instances(records, plan)
    records_read = sum(len(set(plan.bags)) for plan in plans)
    assert records_read < len(BAGS) + len(plans)


def test_default_slots_ignore_outliers_and_have_a_cap(tmp_path):
    counts = [{"x": 2, "y": 30}] * 60 + [{"x": 7}]
    assert default_slots(records_of(tmp_path, alternating_bags(vector_bag, counts))) == [2, 8]
