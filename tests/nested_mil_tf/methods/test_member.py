import json

import pytest

from nested_mil_tf.methods import CONFIGS
from nested_mil_tf.methods.member import MemberSpec
from tests.nested_mil_tf.builders import tiny_config
from tf_records.errors import InputError

ENCODER_PLAN = {"kind": "vectors", "width": 6}


def stored(config):
    return json.loads(json.dumps(MemberSpec(config, ENCODER_PLAN).to_json()))


@pytest.mark.parametrize("method", CONFIGS)
def test_a_spec_survives_json(method):
    config = tiny_config(method, dropout=0.25)
    assert stored(config).keys() == {"method", "design", "encoder"}
    assert MemberSpec.from_json(stored(config)) == MemberSpec(config, ENCODER_PLAN)


def test_a_setting_that_a_file_lacks_takes_its_default_and_is_stored_from_then_on():
    older = stored(tiny_config())
    del older["design"]["whole_weight"]
    assert MemberSpec.from_json(older).to_json() == stored(tiny_config())


def test_a_switch_that_was_given_as_a_number_is_read():
    assert MemberSpec.from_json(stored(tiny_config(mirror=1))).config.mirror is True


@pytest.mark.parametrize(
    ("damage", "detail"),
    [({"method": "other"}, "no method 'other'"), ({"design": {"seed": "x"}}, "seed")],
)
def test_a_damaged_spec_names_its_file(damage, detail):
    with pytest.raises(InputError, match=rf"model\.json is missing or damaged.*{detail}"):
        MemberSpec.from_json(stored(tiny_config()) | damage, "model.json")
