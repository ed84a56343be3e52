"""A trained model as plain data, and its files in a run folder."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.methods.member import Blueprint
from nested_mil_tf.runs.run_folder import MODEL_FILE, MODEL_FOLDER, RunFolder
from nested_mil_tf.stored import FORMAT_VERSION, version_1
from nested_mil_tf.stored.weights import Arrays
from nested_mil_tf.tasks import TASKS, Task
from nested_mil_tf.tasks.base import Decision
from tf_records import storage
from tf_records.records import Description

_AXES = "axes"


@dataclass(frozen=True)
class StoredMember:
    blueprint: Blueprint
    weight: float
    """The model's scores are the members' scores, added with these weights."""
    backbone: Backbone | None
    variables: Arrays


@dataclass(frozen=True)
class Model:
    """One network is an ensemble of one."""

    data: Description
    task: Task
    members: Sequence[StoredMember]
    calibration: Any
    """The task's own kind of `Calibration`."""
    familiar_configurations: Sequence[Sequence[bool]]
    """Those with enough training bags for an answer to go without review."""

    def needs_review(self, decision: Decision, present: tf.Tensor) -> tf.Tensor:
        """`present` marks the sub-bags that each bag has, [bags, sub_bags]."""
        familiar = np.array(self.familiar_configurations, bool).reshape(-1, len(self.data.sub_bags))
        is_familiar = tf.reduce_any(tf.reduce_all(tf.equal(present[:, None], familiar), -1), -1)
        return decision.unsure | ~is_familiar


def save_model(model: Model, run: RunFolder) -> None:
    """Files are named by content and model.json comes last, so one model replaces another in a
    single step."""
    members = [_save_member(member, _axes(model.data, model.task), run) for member in model.members]
    described = {
        "format_version": FORMAT_VERSION,
        "data": asdict(model.data),
        "task": asdict(model.task),
        "members": members,
        "calibration": asdict(model.calibration),
        "familiar_configurations": model.familiar_configurations,
    }
    storage.write_json(run.file(MODEL_FOLDER, MODEL_FILE), described)
    in_use = {member[part] for member in members for part in ("variables", "backbone")}
    for name in storage.names_in(run.file(MODEL_FOLDER)):
        if name.startswith(("member-", "backbone-")) and name.partition(".")[0] not in in_use:
            storage.remove(run.file(MODEL_FOLDER, name))


def _save_member(member: StoredMember, axes: np.ndarray, run: RunFolder) -> dict[str, Any]:
    digest = hashlib.sha256(b"".join(a.tobytes() for _, a in sorted(member.variables.items())))
    stem, backbone = f"member-{digest.hexdigest()[:16]}", None
    arrays = {**member.variables, _AXES: axes}
    storage.write_arrays(run.file(MODEL_FOLDER, f"{stem}.safetensors"), arrays)
    if member.backbone:
        backbone = f"backbone-{member.backbone.fingerprint}"
        if not storage.exists(run.file(MODEL_FOLDER, f"{backbone}.json")):
            member.backbone.save(run.file(MODEL_FOLDER, backbone))
    files = {"variables": stem, "backbone": backbone}
    return {**member.blueprint.to_json(), "weight": member.weight, **files}


def load_model(run: RunFolder) -> Model:
    run.check_has_model()
    stored = storage.read_json(run.file(MODEL_FOLDER, MODEL_FILE))
    names = {member["backbone"] for member in stored["members"]} - {None}
    backbones = {name: Backbone.load(run.file(MODEL_FOLDER, name)) for name in names}
    if "format_version" not in stored:
        stored = version_1.model(stored, backbones)
    data = Description.from_json(stored["data"])
    task = TASKS[data.task](**stored["task"])
    members = [
        StoredMember(
            Blueprint.from_json(member),
            member["weight"],
            backbones.get(member["backbone"]),
            _load_variables(member["variables"], _axes(data, task), run),
        )
        for member in stored["members"]
    ]
    calibration = task.calibration_type(**stored["calibration"])
    return Model(data, task, members, calibration, stored["familiar_configurations"])


def _load_variables(stem: str, axes: np.ndarray, run: RunFolder) -> Arrays:
    path = run.file(MODEL_FOLDER, f"{stem}.safetensors")
    arrays = storage.read_arrays(path)
    if not np.array_equal(arrays.pop(_AXES, axes), axes):
        raise storage.damaged(path, f"its classes, views or features are not those of {MODEL_FILE}")
    return arrays


def _axes(data: Description, task: Task) -> np.ndarray:
    """The names along a head's rows and columns, which are kept with its weights."""
    names = {"classes": task.classes, "views": data.sub_bags, "features": data.feature_names}
    return np.frombuffer(json.dumps(names).encode(), np.uint8)
