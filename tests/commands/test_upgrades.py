"""A later release's rules and defaults change no stored run, and a damaged one is refused."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import nested_mil_tf as mil
from nested_mil_tf.methods.nested.method import Nested
from nested_mil_tf.runs import run_settings
from tests.commands.samples import interrupt_at, probabilities, weights


def change_the_rules(monkeypatch):
    defaults = Nested.defaults
    changes = {"unit_length": False, "head_width": 7, "sub_bag_weight": 2.0}
    monkeypatch.setattr(Nested, "defaults", lambda *given: defaults(*given) | changes)
    monkeypatch.setattr("nested_mil_tf.encoders.whole_photos._choose_middle_block", lambda _: 0)
    monkeypatch.setattr("nested_mil_tf.encoders.regions.windows", lambda grid: [[0, 0, 1, 1]])


@pytest.mark.parametrize("kind", ["nested", "miml"])
def test_new_rules_change_no_answer(request, tmp_path, monkeypatch, kind):
    made = request.getfixturevalue(kind)
    change_the_rules(monkeypatch)
    mil.predict(made.source, tmp_path / "p.csv", run=made.run)
    np.testing.assert_allclose(
        probabilities(tmp_path / "p.csv"), probabilities(made.predictions), atol=1e-5
    )


def test_a_stopped_run_goes_on_as_it_began_under_new_defaults(nested, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, {9}, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mil.train(nested.records, tmp_path / "run", nested.options)
    change_the_rules(monkeypatch)
    monkeypatch.setattr(run_settings, "TrainOptions", lambda: mil.TrainOptions(seed=5))
    mil.train(nested.records, tmp_path / "run", replace(nested.options, seed=5))
    np.testing.assert_array_equal(weights(tmp_path / "run"), weights(nested.run))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda arrays: arrays.pop("head/output/bias"), "'head/output/bias' is absent in the file"),
        (lambda arrays: arrays.update(spare=np.zeros(2)), "'spare' is .* absent in the network"),
        (
            lambda arrays: arrays.update({"head/output/bias": np.zeros(1)}),
            r"\(1,\) in the file and \(3,\)",
        ),
    ],
)
def test_weights_are_checked_by_name_shape_and_count(nested, tmp_path, damage, message):
    run = shutil.copytree(nested.run, tmp_path / "run")
    (path,) = (run / "model").glob("member-*")
    arrays = load_file(path)
    damage(arrays)
    save_file(arrays, path)
    with pytest.raises(mil.InputError, match=message):
        mil.export(run, tmp_path / "export")


@pytest.mark.parametrize(("part", "names"), [("task", "classes"), ("schema", "sub_bags")])
def test_a_head_is_tied_to_its_classes_and_views(nested, tmp_path, part, names):
    run = shutil.copytree(nested.run, tmp_path / "run")
    model = json.loads((run / "model" / "model.json").read_text())
    model[part][names].reverse()
    (run / "model" / "model.json").write_text(json.dumps(model))
    with pytest.raises(mil.InputError, match="its classes, views or features are not those"):
        mil.export(run, tmp_path / "export")


def test_a_misspelt_default_is_an_error(nested, tmp_path, monkeypatch):
    defaults = Nested.defaults
    monkeypatch.setattr(Nested, "defaults", lambda *given: defaults(*given) | {"hide_rat": 0.1})
    with pytest.raises(TypeError, match="hide_rat"):
        mil.train(nested.records, tmp_path / "run", nested.options)
