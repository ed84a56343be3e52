import numpy as np
import pytest

from nested_mil_tf.train_loop import steps
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials.runner import TrialRunner
from tests.nested_mil_tf.builders import tiny_config, write_word_vectors
from tests.tf_records.builders import alternating_bags, records_of, vector_bag

BAGS = np.arange(12)
FOLDS = [(BAGS[:7], BAGS[7:]), (BAGS[3:], BAGS[:3])]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    counts = [{"front": 2, "side": 1}] * len(BAGS)
    bags = alternating_bags(vector_bag, counts, captions=("the dent",))
    return records_of(tmp_path_factory.mktemp("runner") / "records", bags)


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"head_width": 8, "dropout": 0.5}, True),
        ({"balance_classes": True}, False),
        (
            {"model": "miml", "loss": "ranking", "feature_noise": 0.5, "privileged": "captions"},
            True,
        ),
    ],
)
def test_a_fold_is_the_same_after_another_and_is_not_traced_again(
    records, tmp_path, monkeypatch, settings, shares
):
    words = write_word_vectors(tmp_path / "words.txt")
    config = tiny_config(slots=[2, 2], slack_lambda=0.1, caption_encoder=words, **settings)
    alone, after = (TrialRunner(Workspace(records, BAGS), str(tmp_path / n)) for n in "ab")
    expected = alone.run("second", config, FOLDS[1]).out_of_fold.scores
    after.run("first", config, FOLDS[0])
    if shares:
        monkeypatch.delattr(steps.Steps, "_step")
    np.testing.assert_array_equal(
        after.run("second", config, FOLDS[1]).out_of_fold.scores, expected
    )
