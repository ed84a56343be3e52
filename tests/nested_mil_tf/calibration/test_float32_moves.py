import numpy as np
import pytest

from nested_mil_tf.calibration.float32_moves import added_loss, estimated_moves, moves_matter


@pytest.mark.parametrize(("error", "matter"), [(1, False), (0.1, True)])
def test_a_move_matters_by_its_size_beside_the_models_errors(error, matter):
    random = np.random.default_rng(0)
    amounts, errors = random.normal(size=(2, 600, 1))
    scores = 5 * amounts + error * errors
    moves = 0.05 * random.normal(size=(20, 1))

    def losses_of(some):
        return np.square(some - 5 * amounts)[:, 0]

    expected = np.square(moves).mean() / np.square(error * errors).mean()
    assert added_loss(losses_of, scores, moves) == pytest.approx(expected)
    assert moves_matter(losses_of, scores, moves) == matter
    assert moves_matter(losses_of, scores, np.nan * moves)


def test_what_all_cases_share_of_a_move_is_found_from_a_sample():
    scores = np.random.default_rng(0).normal(size=(100, 3))
    moves = 0.02 * scores + [0.1, 0, -0.1]
    np.testing.assert_allclose(estimated_moves(scores, scores[:20], moves[:20]), moves)
