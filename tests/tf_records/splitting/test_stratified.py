import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from tf_records.splitting.stratified import stratified_folds


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize(
    ("stratum_count", "group_count", "count"),
    [(1, 30, 10), (2, 1000, 5), (3, 6, 5), (4, 40, 3), (11, 1000, 5), (9, 50, 10)],
)
def test_the_folds_are_those_that_earlier_releases_dealt(stratum_count, group_count, count):
    random = np.random.default_rng(stratum_count)
    strata = random.integers(stratum_count, size=120) - 1
    groups = [f"g{number}" for number in random.integers(group_count, size=120)]
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=group_count)
    expected = [list(rows) for _, rows in splitter.split(strata, strata, groups) if len(rows)]
    numbers = stratified_folds(strata, groups, count, seed=group_count)
    assert [list(np.flatnonzero(numbers == n)) for n in range(numbers.max() + 1)] == expected
