"""Which commands may go on in a run folder that has been started."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import nested_mil_tf as mil
from nested_mil_tf.runs.run_folder import CHECKPOINT_FILE, RunFolder
from nested_mil_tf.runs.run_settings import TargetRequest, TargetSetup


def claim(run, accuracy, tolerance):
    records = SimpleNamespace(
        folder="records",
        info=SimpleNamespace(fingerprint="same"),
        schema=SimpleNamespace(target_names=["damage", "price"]),
    )
    options = mil.TrainOptions(target_accuracy=accuracy), mil.TrainOptions(tolerance=tolerance)
    setup = TargetSetup("nested", {}, {}, tags_photos=False, fixed_folds=5)
    with run.claim(records, [TargetRequest(each, lambda _: setup) for each in options]):
        return [target.stored.options for target in run.targets]


def add_checkpoint(target):
    path = Path(target.file("trials", "1", CHECKPOINT_FILE))
    path.parent.mkdir(parents=True)
    path.touch()


def test_a_target_takes_new_options_until_it_has_learnt_something(tmp_path):
    run = RunFolder(str(tmp_path))
    claim(run, 0.9, "100")
    assert claim(run, 0.8, "100")[0]["target_accuracy"] == 0.8

    add_checkpoint(run.targets[0])
    damage, price = claim(run, 0.8, "200")
    assert (damage["target_accuracy"], price["tolerance"]) == (0.8, "200")
    with pytest.raises(mil.InputError, match=r"--target_accuracy was 0\.8 and is now 0\.9"):
        claim(run, 0.9, "200")

    add_checkpoint(run.targets[1])
    with pytest.raises(mil.InputError, match="--tolerance was 200 and is now 300"):
        claim(run, 0.8, "300")
    assert claim(run, 0.8, "200") == [damage, price]
