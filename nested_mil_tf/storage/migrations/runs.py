"""The settings of runs of versions 1 to 3, and what a stopped one needs in order to go on.

Those versions kept a run.json in each target's folder. Version 1 kept only the flags.
"""

import logging
import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from nested_mil_tf.storage.migrations import version_1
from tf_records import storage
from tf_records.records import Records
from tf_records.records.groups import stated_group

_log = logging.getLogger(__name__)

Json = dict[str, Any]

_POLICY_FLAGS = (
    "target_accuracy",
    "costs",
    "target_recall",
    "review_share",
    "interval_share",
    "tolerance",
)


def current_settings(stored: Json, run: str) -> Json:
    """Returns the run.json of the folder `run` in today's form, from its content on disk."""
    if stored["format_version"] >= 4:
        return stored
    targets = [_target_settings(stored, run, "")]
    for number in range(2, stored.get("targets", 1) + 1):
        path = storage.join(run, "targets", str(number), "run.json")
        if storage.exists(path):
            targets.append(_target_settings(storage.read_json(path), run, f"targets/{number}"))
    policy_flags = _policy_flags(targets)
    return {"records": stored["records"], "targets": targets, "policy_flags": policy_flags}


def convert_stopped_run(
    stored: Json,
    run: str,
    records: Records,
    resolve: Callable[[Any], Any],
    load_backbone: Callable[[str, int, int], Any],
    deals_folds: bool,
) -> Json:
    """Readies a stopped run's trials for today's code, and returns its settings in today's form.

    `resolve` gives today's `TargetSetup` for a precision, which version 1 did not store. An
    experiment trains on the records' own split, so for it `deals_folds` is false.
    """
    settings = current_settings(stored, run)
    if stored["format_version"] == 1:
        (target,) = settings["targets"]
        if target["setup"] is None:
            todays = asdict(resolve(stored["precision"]))
            target["setup"] = version_1.target_setup(todays, target["options"])
    _convert_trials(run, records, load_backbone)
    for target, name in zip(settings["targets"], records.schema.target_names, strict=False):
        target["name"] = name
        folder = storage.join(run, *target["folder"].split("/"))
        is_finished = storage.exists(storage.join(folder, "training.json"))
        if deals_folds and not is_finished and _had_other_folds(stored, target, records):
            _set_trials_aside(folder)
    return settings


def _target_settings(stored: Json, run: str, folder: str) -> Json:
    """Returns a target's entry, from the run.json that it had to itself."""
    setup = None
    if "design" in stored:
        setup = {
            "method": stored["method"],
            "config_fields": stored["design"],
            "task": stored["task"],
            "tags_photos": stored["tags_photos"],
            "fixed_folds": stored["fixed_folds"],
        }
    asked = stored["asked"] if "asked" in stored else version_1.asked_flags(stored["options"])
    return {
        "name": _target_name(run, folder),
        "folder": folder,
        "options": stored["options"],
        "asked": asked,
        "setup": setup,
    }


def _policy_flags(targets: list[Json]) -> Json:
    """Returns the review policy as one command would give it, from each target's own options.

    With several targets, each value gets its target's name, as in "price:25%,damage:0.9".
    """
    policy: Json = {}
    for target in targets:
        target_name = target["name"]
        for option in _POLICY_FLAGS:
            value = target["options"].get(option)
            if value is None:
                continue
            if option == "costs" or not target_name:
                policy[option] = value
            elif option == "target_recall":
                policy.setdefault(option, []).extend(f"{target_name}:{recall}" for recall in value)
            elif option in policy:
                policy[option] = f"{policy[option]},{target_name}:{value}"
            else:
                policy[option] = f"{target_name}:{value}"
    return policy


def _target_name(run: str, folder: str) -> str:
    """Returns the name that the target's model has for it, or "" if it has no model yet."""
    path = storage.join(run, *folder.split("/"), "model", "model.json")
    if not storage.exists(path):
        return ""
    return storage.read_json(path).get("data", {}).get("target_name", "")


def _convert_trials(
    run: str, records: Records, load_backbone: Callable[[str, int, int], Any]
) -> None:
    """Rewrites each design.json of version 1, which left the encoder to the code of its day."""
    for path in list(storage.files_under(run)):
        if os.path.basename(path) != "design.json":
            continue
        flat = storage.read_json(path)
        if "format_version" in flat:
            continue
        backbone = None
        if name := version_1.backbone_name(flat["backbone"]):
            backbone = load_backbone(name, flat["image_size"], flat["seed"])
        spec = version_1.member_spec(flat, records.schema.feature_width, backbone)
        storage.write_json(path, {"format_version": 2, **spec})


def _had_other_folds(stored: Json, target: Json, records: Records) -> bool:
    """Whether the target's trials were run on other folds than today's code would deal."""
    if records.dates is not None:  # Earlier versions let a fold train on later cases.
        return True
    if any(column.kind == "date" for column in records.schema.columns):
        # A date column may make folds go forward in time, and earlier versions dealt those
        # differently.
        return True
    options = target["options"]
    has_several_folds = (
        target["setup"]["fixed_folds"] > 1 or options["recipe"] == "auto" or "folds" in options
    )
    if not has_several_folds or stored.get("joins_shared_photos"):
        return False
    # Before version 3, cases that share a photo could lie in different folds.
    return records.groups != [stated_group(entry) for entry in records.entries]


def _set_trials_aside(folder: str) -> None:
    """Moves the trials out of the way, so that they run again."""
    _log.info("This run began on folds that this release does not use, so its trials start again.")
    for name in ("trials", "tensorboard"):
        path = storage.join(folder, name)
        if storage.exists(path):
            storage.move(path, f"{path}-on-earlier-folds")
