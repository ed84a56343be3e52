"""A model's files in a run folder."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from functools import cache
from typing import Any

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.inference.model import StoredMember, TargetModel
from nested_mil_tf.learners.kernel import KernelModel
from nested_mil_tf.learners.linear import Linear
from nested_mil_tf.learners.stack import Experts, Mix, Stack
from nested_mil_tf.learners.summary import Summary
from nested_mil_tf.learners.tagger import Tagger
from nested_mil_tf.learners.trees import Trees
from nested_mil_tf.methods.member import MemberSpec
from nested_mil_tf.review.out_of_distribution import OutOfDistribution
from nested_mil_tf.review.reasons import UnfamiliarViews
from nested_mil_tf.review.view_worth import ViewWorth
from nested_mil_tf.runs.run_folder import MODEL_FILE, MODEL_FOLDER, RunFolder
from nested_mil_tf.storage import FORMAT_VERSION, version_1
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.tasks import TASKS, Task
from tf_records import storage
from tf_records.schema import Description

_log = logging.getLogger(__name__)
Json = dict[str, Any]
_AXES = "axes"
_KINDS_OF_FILE = ("member", "backbone", "stack", "tagger", "screening")
_PARTS = {
    "linear": Linear,
    "trees": Trees,
    "summary": Summary,
    "joint": KernelModel,
    "mix": Mix,
    "familiarity": OutOfDistribution,
    "view_worth": ViewWorth,
}
"""Dataclasses of arrays, which are stored as PART/FIELD."""


def save_model(model: TargetModel, run: RunFolder) -> None:
    """Files are named by content and model.json comes last, so one model replaces another in a
    single step."""
    axes, in_use = _axes(model.data, model.task), set()

    def weights(kind: str, arrays: Arrays) -> str:
        digest = hashlib.sha256(b"".join(array.tobytes() for _, array in sorted(arrays.items())))
        in_use.add(stem := f"{kind}-{digest.hexdigest()[:16]}")
        storage.write_arrays(run.file(MODEL_FOLDER, f"{stem}.safetensors"), {**arrays, _AXES: axes})
        return stem

    def backbone(own: Backbone | None) -> str | None:
        if own is None:
            return None
        in_use.add(stem := f"backbone-{own.fingerprint}")
        if not storage.exists(f"{run.backbone_file(stem)}.json"):
            own.save(run.backbone_file(stem))
        return stem

    described: Json = {
        "format_version": FORMAT_VERSION,
        "data": asdict(model.data),
        "task": asdict(model.task),
        "members": [
            member.blueprint.to_json()
            | {"weight": member.weight, "backbone": backbone(member.backbone)}
            | {"variables": weights("member", member.variables)}
            for member in model.members
        ],
        "calibration": asdict(model.calibration),
        "familiar_configurations": model.views.familiar,
    }
    if tagger := model.tagger:
        described["tagger"] = tagger.blueprint.to_json() | {
            "accuracy": tagger.accuracy,
            "calibration": model.untagged_calibration and asdict(model.untagged_calibration),
            "backbone": backbone(tagger.backbone),
            "variables": weights("tagger", _flattened(vars(tagger))),
        }
    if stack := model.stack:
        described["stack"] = {
            "joint_member": stack.experts.joint_member,
            "variables": weights("stack", _flattened(vars(stack.experts) | vars(stack))),
            "encoder": stack.experts.encoder.to_json(),
        }
    if screening := _flattened(vars(model)):
        described["screening"] = {"variables": weights("screening", screening)}
        described["copy_bar"] = model.copy_bar
    storage.write_json(run.file(MODEL_FOLDER, MODEL_FILE), described)
    for name in storage.names_in(run.file(MODEL_FOLDER)):
        if name.partition("-")[0] in _KINDS_OF_FILE and name.partition(".")[0] not in in_use:
            storage.remove(run.file(MODEL_FOLDER, name))


def load_models(run: RunFolder) -> list[TargetModel]:
    """One a target."""
    load_backbone = cache(Backbone.load)
    models = [load_model(folder, load_backbone) for folder in run.by_target]
    return [replace(model, id=run.model_id) for model in models]


def load_model(run: RunFolder, load: Callable[[str], Backbone] | None = None) -> TargetModel:
    load_backbone = load or cache(Backbone.load)
    if not run.has_model:
        run.check_has_model()
    if not run.is_finished:
        _log.warning("Training has not finished: this is an early model from %s.", run.path)
    stored = storage.read_json(run.file(MODEL_FOLDER, MODEL_FILE))

    def backbone(stem: str | None) -> Backbone | None:
        return load_backbone(run.backbone_file(stem)) if stem else None

    format_version = stored.get("format_version", 1)
    if "format_version" not in stored:
        stored = version_1.model(stored, backbone)
    data = Description.from_json(stored["data"])
    task = TASKS[data.task](**stored["task"])

    def weights(described: Json) -> Arrays:
        path, axes = (
            run.file(MODEL_FOLDER, f"{described['variables']}.safetensors"),
            _axes(data, task),
        )
        arrays = storage.read_arrays(path)
        if not np.array_equal(arrays.pop(_AXES, axes), axes):
            raise storage.damaged(
                path, f"its classes, views or features are not those of {MODEL_FILE}"
            )
        return arrays

    members = [
        StoredMember(
            MemberSpec.from_json(own), own["weight"], backbone(own["backbone"]), weights(own)
        )
        for own in stored["members"]
    ]
    stack = tagger = None
    if own := stored.get("stack"):
        parts, encoder = _parts(weights(own)), ColumnEncoder.from_json(own["encoder"])
        mix = parts.pop("mix")
        stack = Stack(Experts(encoder, joint_member=own["joint_member"], **parts), mix)
    if own := stored.get("tagger"):
        blueprint, parts = MemberSpec.from_json(own), _parts(weights(own))
        tagger = Tagger(blueprint, backbone(own["backbone"]), accuracy=own["accuracy"], **parts)
    calibration = _calibration(task, stored["calibration"])
    untagged = stored.get("tagger", {}).get("calibration")
    familiar = UnfamiliarViews(stored["familiar_configurations"])
    screening = _parts(weights(stored["screening"])) if "screening" in stored else {}
    return TargetModel(
        data,
        task,
        members,
        calibration,
        familiar,
        stack,
        tagger,
        copy_bar=stored.get("copy_bar"),
        untagged_calibration=untagged and _calibration(task, untagged),
        format_version=format_version,
        **screening,
    )


def _calibration(task: Task, stored: Json) -> Any:
    """Version 2 kept one target that could be had, in place of a ladder of them."""
    target, share = stored.pop("reachable_target", None), stored.pop("reachable_share", None)
    return task.calibration_type(**stored | ({"ladder": [[target, share]]} if target else {}))


def stored_configs(run: RunFolder) -> list[ModelConfig]:
    members = storage.read_json(run.file(MODEL_FOLDER, MODEL_FILE))["members"]
    return [MemberSpec.from_json(own).config for own in members]


def holds_training_rows(run: RunFolder) -> bool:
    """Before version 3, the models of columns kept cases' rows and their rare words."""
    stored = storage.read_json(run.file(MODEL_FOLDER, MODEL_FILE))
    return "stack" in stored and stored["format_version"] < 3


def _flattened(parts: Mapping[str, Any]) -> Arrays:
    return {
        f"{name}/{field.name}": getattr(parts[name], field.name)
        for name in _PARTS
        if parts.get(name)
        for field in fields(parts[name])
    }


def _parts(arrays: Arrays) -> dict[str, Any]:
    parts: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for path, array in arrays.items():
        name, _, field = path.partition("/")
        parts[name][field] = array
    return {name: _PARTS[name](**own) for name, own in parts.items()}


def _axes(data: Description, task: Task) -> np.ndarray:
    """The names along a head's rows and columns, which are kept with its weights."""
    names = {"classes": task.classes, "views": data.sub_bags, "features": data.feature_names}
    names["columns"] = [column.name for column in data.columns]
    return np.frombuffer(json.dumps(names).encode(), np.uint8)
