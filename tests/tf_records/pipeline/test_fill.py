import numpy as np
import pytest

from tf_records.pipeline.batch_plans import (
    CENTRE,
    CORNERS,
    DRAWS_A_SLOT,
    EMPTY,
    OPEN,
    BatchPlan,
    Filling,
    FillRule,
)
from tf_records.pipeline.fill import filled_plans

FILLS = 100


def draws(fill, photos, slots, whole_rounds=True):
    """The photos and the crops of many fills, each [fills, slots]."""
    table = np.tile(np.where(np.arange(slots) < photos, np.arange(slots), EMPTY), (FILLS, 1, 1))
    uniform = np.random.default_rng(0).random((FILLS, 1, DRAWS_A_SLOT * slots), np.float32)
    filling = Filling(FillRule(fill, whole_rounds, (slots,)), uniform)
    plan = BatchPlan(np.arange(FILLS), table, np.arange(photos), np.full(photos, CENTRE), filling)
    (filled,) = filled_plans([plan])
    named = filled.slots[:, 0]
    real = np.maximum(named, 0)
    return np.where(named >= 0, filled.rows[real], named), filled.crops[real]


def test_reproduction_repeats_centre_crops_then_takes_other_crops_of_distinct_photos():
    photos, crops = draws("reproduction", 3, 8)
    assert (np.sort(photos[:, :6]) == [0, 0, 1, 1, 2, 2]).all()
    assert (crops[:, :6] == CENTRE).all()
    assert (photos[:, 6] != photos[:, 7]).all()
    assert set(photos[:, 6:].flat) == {0, 1, 2}
    assert set(crops[:, 6:].flat) == set(CORNERS)


def test_random_fill_uses_up_the_photos_before_it_repeats_one():
    photos, crops = draws("random", 3, 8)
    assert (np.sort(photos[:, :6].reshape(-1, 3)) == [0, 1, 2]).all()
    assert (photos[:, 6] != photos[:, 7]).all()
    assert set(photos[:, 7]) == {0, 1, 2}
    assert set(crops.flat) == {CENTRE, *CORNERS}


@pytest.mark.parametrize(
    ("count", "whole_rounds", "expected"),
    [(2, True, [OPEN, 0, 0, 1, 1]), (1, True, [0] * 5), (1, False, [OPEN] * 4 + [0])],
)
def test_optimization_opens_what_whole_rounds_leave(count, whole_rounds, expected):
    photos, crops = draws("optimization", count, 5, whole_rounds=whole_rounds)
    assert (np.sort(photos) == expected).all()
    assert (crops == CENTRE).all()
