"""A stopped run of an earlier version keeps its trials only if today's folds are the same."""

import json
from dataclasses import replace

import pytest

import nested_mil_tf as mil
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.run_settings import TargetRequest
from nested_mil_tf.storage.migrations import version_1
from tests.commands.samples import write_rows
from tests.tf_records.builders import noise_photo
from tf_records.records import Records

CASES = 40


def records_with(folder, shared_photos=False, dates=False):
    rows = []
    for case in range(CASES):
        photo = case // 2 if shared_photos else case
        (folder / f"{photo}.png").write_bytes(noise_photo(str(photo)).content)
        label, day = "ab"[case // 2 % 2], f"2025-03-{case // 2 + 1:02}"
        rows.append({"bag_id": case, "path": f"{photo}.png", "label": label, "day": day})
    write_rows(folder / "cases.csv", rows)
    options = mil.SourceOptions(date_column="day" if dates else None)
    mil.records(folder / "cases.csv", folder / "records", options)
    return Records(str(folder / "records"))


@pytest.mark.parametrize(
    ("version", "fixed_folds", "data", "keeps_trials"),
    [
        (2, 5, {}, True),
        (2, 5, {"shared_photos": True}, False),
        (2, 1, {"shared_photos": True}, True),
        (3, 5, {"shared_photos": True}, True),
        (3, 5, {"dates": True}, False),
        (3, None, {"dates": True}, True),  # An experiment deals no folds.
    ],
)
def test_trials_on_other_folds_are_set_aside(tmp_path, version, fixed_folds, data, keeps_trials):
    records = records_with(tmp_path, **data)
    trial = tmp_path / "run" / "trials" / "1-fold1"
    trial.mkdir(parents=True)
    (trial / "checkpoint.safetensors").touch()
    stored = {
        "format_version": version,
        "options": {"recipe": "quick", "seed": 0},
        "asked": ["recipe"],
        "records": {"fingerprint": records.info.fingerprint, "paths": [records.folder]},
        "joins_shared_photos": version == 3,
        "method": "nested",
        "design": {},
        "task": {},
        "tags_photos": False,
        "fixed_folds": fixed_folds or 1,
    }
    (tmp_path / "run" / "run.json").write_text(json.dumps(stored))

    run = RunFolder(str(tmp_path / "run"))
    request = TargetRequest(mil.TrainOptions(recipe="quick"), resolve=None)
    with run.claim(records, [request], deals_folds=fixed_folds is not None):
        assert trial.exists() == keeps_trials

    # It is of today's version now, so trials that start from here on stay.
    trial.mkdir(parents=True, exist_ok=True)
    (trial / "checkpoint.safetensors").touch()
    with run.claim(records, [request]):
        assert trial.exists()
    other = request._replace(options=replace(request.options, epochs=3))
    with pytest.raises(mil.InputError, match="--epochs was unset"), run.claim(records, [other]):
        pass


@pytest.mark.parametrize(
    ("today", "then"),
    [
        ({"fill": "optimization"}, {"fill": "masked"}),
        ({"roi_bins": 7, "batch_size": 1}, {"roi_bins": 1, "batch_size": 16}),
    ],
)
def test_a_version_1_run_goes_on_with_what_paper_and_vgg16_meant_then(today, then):
    config = {"backbone": "vgg16", "dense_layers": True, "ends_on_all_bags": True} | today
    setup = version_1.target_setup({"config_fields": config}, {"recipe": "paper"})
    shared = {"dense_layers": False, "ends_on_all_bags": False, "may_quantise": False}
    assert setup["config_fields"] == {"backbone": "vgg16_keras"} | shared | then
