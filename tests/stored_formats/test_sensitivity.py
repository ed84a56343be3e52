"""The stored answers can fail: weights that are read in the wrong order give other answers."""

import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from tests.stored_formats.examples import (
    FINISHED,
    RESUMED_TOLERANCE,
    SOLVED_AGAIN_TOLERANCE,
    STORED,
    TOLERANCE,
    UNFINISHED,
    slow_except,
)

CLEAR_CHANGE = 200 * TOLERANCE


def members(run):
    return json.loads((run / "model" / "model.json").read_text())["members"]


def frozen_backbones(run):
    """A fine-tuned backbone's weights are among its member's."""
    return {m["backbone"] for m in members(run) if m["backbone"] and not m["design"]["fine_tune"]}


def swap_two_arrays(path, prefix=""):
    """The first and last of the largest shape that several different arrays have."""
    arrays = load_file(path)
    by_shape = defaultdict(dict)
    for key in sorted(key for key in arrays if key.startswith(prefix)):
        by_shape[arrays[key].shape][arrays[key].tobytes()] = key
    alike = [list(keys.values()) for keys in by_shape.values() if len(keys) > 1]
    first, *_, last = max(alike, key=lambda keys: arrays[keys[0]].size)
    save_file(arrays | {first: arrays[last], last: arrays[first]}, path)


def assert_each_swap_shows(example, stems):
    for stem in stems:
        path = example.run / "model" / f"{stem}.safetensors"
        whole = path.read_bytes()
        swap_two_arrays(path)
        assert example.largest_change() > CLEAR_CHANGE, stem
        path.write_bytes(whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v1/ensemble"])
def test_each_member_of_the_ensemble_counts_on_a_backbone_of_its_own(example):
    (model,) = load_model(RunFolder(str(example.run))).targets
    assert len({member.backbone.fingerprint for member in model.members}) == 2
    path = example.run / "model" / "model.json"
    whole = path.read_text()
    for position in range(len(model.members)):
        stored = json.loads(whole)
        stored["members"][position]["weight"] = 0.0
        path.write_text(json.dumps(stored))
        assert example.largest_change() > CLEAR_CHANGE


@pytest.mark.parametrize("name", slow_except(FINISHED, "v1/vectors"))
def test_swapping_two_of_a_members_arrays_changes_the_answers(example):
    assert_each_swap_shows(example, [member["variables"] for member in members(example.run)])


@pytest.mark.parametrize(
    "name", slow_except([n for n in FINISHED if frozen_backbones(STORED / n / "run")], "v1/resnet")
)
def test_swapping_two_of_a_backbones_arrays_changes_the_answers(example):
    assert_each_swap_shows(example, frozen_backbones(example.run))


@pytest.mark.parametrize("name", slow_except(["v1/resnet", "v1/dinov2"], "v1/resnet"))
def test_swapping_the_two_parts_of_the_features_changes_the_answers(example):
    """ResNet joins its last and a middle block; DINOv2, its class token and its patches' mean.

    Either way the first part has 12 features. Moving their weights equals moving the features.
    """
    (member,) = members(example.run)
    path = example.run / "model" / f"{member['variables']}.safetensors"
    arrays = load_file(path)
    width = len(arrays["0"])
    for key in ("0", "1", "2"):  # The features' means and gains, and the head's kernel.
        by_feature = arrays[key].reshape(-1, width, *arrays[key].shape[1:])
        arrays[key] = np.roll(by_feature, 12, axis=1).reshape(arrays[key].shape)
    save_file(arrays, path)
    assert example.largest_change() > CLEAR_CHANGE


@pytest.mark.parametrize(
    "name", slow_except([n for n in UNFINISHED if "auto" not in n], "v1/stopped_quick")
)
def test_an_unfinished_run_goes_on_from_its_stored_weights(example, tmp_path_factory):
    """Training is repeatable, so starting over would reach the stored answers too."""
    trials = sorted((example.run / "trials").iterdir())
    (stopped,) = [trial for trial in trials if not (trial / "held_out.safetensors").exists()]
    as_stored = shutil.copytree(example.run, tmp_path_factory.mktemp("kept") / "run")

    described = (path := example.source / "records" / "records.json").read_text()

    def resumed_scores():
        path.write_text(described)
        example.resume()
        return load_file(stopped / "held_out.safetensors")["scores"]

    unswapped = resumed_scores()
    shutil.rmtree(example.run)
    shutil.copytree(as_stored, example.run)
    swap_two_arrays(stopped / "checkpoint.safetensors", "network/")
    assert abs(resumed_scores() - unswapped).max() > 20 * RESUMED_TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reads_them"), [("v1/stopped_auto", True), ("v3/stopped_auto", False)]
)
def test_an_unfinished_search_goes_on_from_its_finished_trials(example, reads_them):
    """Their held-out scores steer the rest. Version 3's are linear probes, and are solved again."""
    for path in example.run.glob("trials/*/held_out.safetensors"):
        save_file({"scores": -load_file(path)["scores"]}, path)
    example.resume()
    if reads_them:
        assert example.change_in_scores() > 20 * RESUMED_TOLERANCE
    else:
        assert example.change_in_scores() < SOLVED_AGAIN_TOLERANCE
