"""--towers=separate is obeyed or refused."""

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import STORED, only_model

SEPARATE = {"recipe": "quick", "model": "nested", "towers": "separate", "epochs": 1}
SMALL = {"backbone": "small_cnn", "image_size": 16, "precision": "float32"}


def test_each_view_gets_a_tower_that_learns(tmp_path):
    mil.train(STORED / "v1" / "nested" / "records", tmp_path, mil.TrainOptions(**SEPARATE, **SMALL))
    (member,) = only_model(tmp_path).members
    assert member.spec.config.fine_tune
    first, second = (
        np.concatenate([a.ravel() for name, a in sorted(member.variables.items()) if tower in name])
        for tower in ("tower:front", "tower:side")
    )
    assert first.shape == second.shape
    assert not np.allclose(first, second)


@pytest.mark.parametrize(
    ("records", "flags"), [("nested", {**SMALL, "fine_tune": False}), ("sources/vectors", {})]
)
def test_towers_that_cannot_learn_are_refused(tmp_path, records, flags):
    with pytest.raises(mil.InputError, match="--towers=separate needs a backbone that learns"):
        mil.train(
            STORED / "v1" / records / "records", tmp_path, mil.TrainOptions(**SEPARATE, **flags)
        )
