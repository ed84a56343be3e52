"""A model's files in a run folder: for each target, a model.json and the arrays that it names."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.inference.model import Model, StoredMember, TargetModel
from nested_mil_tf.learners.feature_pooling import FeaturePooling
from nested_mil_tf.learners.kernel import KernelModel
from nested_mil_tf.learners.linear import Linear
from nested_mil_tf.learners.stack import Experts, Mix, Stack
from nested_mil_tf.learners.tagger import Tagger
from nested_mil_tf.learners.trees import Trees
from nested_mil_tf.methods.member import MemberSpec
from nested_mil_tf.review.out_of_distribution import OutOfDistribution
from nested_mil_tf.review.reasons import UnfamiliarViews
from nested_mil_tf.review.view_worth import ViewWorth
from nested_mil_tf.runs.run_folder import MODEL_FILE, MODEL_FOLDER, RunFolder, TargetFolder
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.storage.migrations.models import current_model, current_screening
from nested_mil_tf.storage.migrations.stacks import current_stack_arrays
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tabular.encoder import ColumnEncoder
from nested_mil_tf.tabular.sentence_encoder import SentenceEncoder
from nested_mil_tf.tasks import TASKS, Task
from tf_records import storage
from tf_records.schema import RecordsInfo, Schema

_log = logging.getLogger(__name__)

Json = dict[str, Any]

_AXES = "axes"
_FILE_KINDS = ("member", "backbone", "stack", "tagger", "screening", "sentences")
# The "parts": dataclasses of arrays, by the name of the attribute that holds each in a model, a
# stack or a tagger. Each array is stored as PART/FIELD.
_PART_TYPES = {
    "linear": Linear,
    "trees": Trees,
    "summary": FeaturePooling,
    "joint": KernelModel,
    "mix": Mix,
    "out_of_distribution": OutOfDistribution,
    "view_worth": ViewWorth,
}


@dataclass(frozen=True)
class _MemberEntry:
    """A member in model.json. Here and below, `backbone` and `variables` are files' names."""

    spec: Json
    weight: float
    backbone: str | None
    variables: str


@dataclass(frozen=True)
class _TaggerEntry:
    """The model that gives a view to a photo, in model.json."""

    spec: Json
    accuracy: float | None
    backbone: str | None
    variables: str


@dataclass(frozen=True)
class _StackEntry:
    """The models of the columns and their weights, in model.json."""

    joint_member: int | None
    encoder: Json
    variables: str
    sentences: str | None = None
    """The name of the sentence encoder's files."""


@dataclass(frozen=True)
class _ModelJson:
    """The content of model.json. Fields that `TargetModel` has too mean the same."""

    schema: Schema
    trained_on: RecordsInfo
    task: Json
    members: list[_MemberEntry]
    calibration: Json
    familiar_configurations: Any
    untagged_calibration: Json | None = None
    tagger: _TaggerEntry | None = None
    stack: _StackEntry | None = None
    screening: str | None = None
    """The name of the file with the arrays of `out_of_distribution` and of `view_worth`."""
    copy_threshold: float | None = None
    holds_training_rows: bool = False
    claims_unnamed_spot_checks: bool = False


class _PretrainedFiles:
    """Opens each backbone or sentence encoder once, however many targets name it."""

    def __init__(self) -> None:
        self.backbone = cache(Backbone.load)
        self.sentences = cache(SentenceEncoder.load)


def save_model(model: TargetModel, folder: TargetFolder) -> None:
    """Writes a target's model into its folder, in place of any earlier one.

    Files of arrays are named by their content, so they overwrite none that an earlier model uses.
    model.json is written last, so a reader finds the old model or the new one, and never a mix.
    """
    files = _ArrayFiles(folder, _axes(model.schema, model.task))
    members = [
        _MemberEntry(
            member.spec.to_json(),
            member.weight,
            files.write_backbone(member.backbone),
            files.write("member", member.variables),
        )
        for member in model.members
    ]
    # Of a model's own attributes, `out_of_distribution` and `view_worth` are parts.
    screening = _arrays_of_parts(vars(model))
    content = _ModelJson(
        schema=model.schema,
        trained_on=model.trained_on,
        task=storage.to_json(model.task),
        members=members,
        calibration=storage.to_json(model.calibration),
        familiar_configurations=model.views.familiar,
        untagged_calibration=storage.to_json(model.untagged_calibration),
        tagger=_write_tagger(model.tagger, files) if model.tagger else None,
        stack=_write_stack(model.stack, files) if model.stack else None,
        screening=files.write("screening", screening) if screening else None,
        copy_threshold=model.copy_threshold,
        holds_training_rows=model.holds_training_rows,
        claims_unnamed_spot_checks=model.claims_unnamed_spot_checks,
    )
    stored = {"format_version": FORMAT_VERSION, **storage.to_json(content)}
    storage.write_json(folder.model_file, stored)
    files.remove_unused()


def load_model(run: RunFolder) -> Model:
    """Returns the run's whole model. Targets that use one backbone share it."""
    run.check_has_model()
    pretrained = _PretrainedFiles()
    model_id = run.model_id
    targets = [_load_target(folder, pretrained, model_id) for folder in run.targets]
    return Model(targets, model_id)


def load_target(folder: TargetFolder) -> TargetModel:
    """Returns one target's model, without an id, while others may still be training."""
    return _load_target(folder, _PretrainedFiles(), model_id="")


def stored_configs(folder: TargetFolder) -> list[ModelConfig]:
    """Returns the config of each member of a target's model, without reading any weights."""
    content = _read_model_json(folder, _PretrainedFiles())
    return [
        MemberSpec.from_json(member.spec, folder.model_file).config for member in content.members
    ]


def _load_target(folder: TargetFolder, pretrained: _PretrainedFiles, model_id: str) -> TargetModel:
    """Returns one target's model, and warns if training is still to replace it."""
    if not folder.is_finished:
        _log.warning("Training has not finished: this is an early model from %s.", folder.path)
    content = _read_model_json(folder, pretrained)
    path = folder.model_file
    task = storage.from_json(content.task, TASKS[content.schema.target.task], path)
    files = _ArrayFiles(folder, _axes(content.schema, task), pretrained)

    members = [
        StoredMember(
            MemberSpec.from_json(member.spec, path),
            member.weight,
            files.read_backbone(member.backbone),
            files.read(member.variables),
        )
        for member in content.members
    ]
    screening = {}
    if content.screening:
        screening = _parts_from_arrays(current_screening(files.read(content.screening)))
    untagged_calibration = None
    if content.untagged_calibration:
        untagged_calibration = storage.from_json(
            content.untagged_calibration, task.calibration_type, path
        )
    return TargetModel(
        schema=content.schema,
        task=task,
        members=members,
        calibration=storage.from_json(content.calibration, task.calibration_type, path),
        views=UnfamiliarViews(content.familiar_configurations),
        stack=_read_stack(content.stack, files) if content.stack else None,
        tagger=_read_tagger(content.tagger, files) if content.tagger else None,
        out_of_distribution=screening.get("out_of_distribution"),
        view_worth=screening.get("view_worth"),
        copy_threshold=content.copy_threshold,
        untagged_calibration=untagged_calibration,
        trained_on=content.trained_on,
        id=model_id,
        holds_training_rows=content.holds_training_rows,
        claims_unnamed_spot_checks=content.claims_unnamed_spot_checks,
    )


def _read_model_json(folder: TargetFolder, pretrained: _PretrainedFiles) -> _ModelJson:
    """Returns a target's model.json in today's form, whatever version wrote it."""

    def backbone_named(name: str | None) -> Backbone | None:
        return pretrained.backbone(folder.backbone_file(name)) if name else None

    path = folder.model_file
    stored = current_model(storage.read_json(path), backbone_named)
    return storage.from_json(stored, _ModelJson, path)


class _ArrayFiles:
    """The files beside a model.json, each of which is named for its kind and its content.

    Each but a pretrained model's also holds the model's "axes": the names of its classes, views,
    features and columns, as `_axes` gives them.
    """

    def __init__(
        self, folder: TargetFolder, axes: np.ndarray, pretrained: _PretrainedFiles | None = None
    ) -> None:
        self._folder = folder
        self._axes = axes
        self._pretrained = pretrained or _PretrainedFiles()
        self._written: set[str] = set()
        self.model_file = folder.model_file

    def write(self, kind: str, arrays: Arrays) -> str:
        """Writes the arrays with the model's axes, and returns the file's name."""
        digest = hashlib.sha256(b"".join(array.tobytes() for _, array in sorted(arrays.items())))
        name = f"{kind}-{digest.hexdigest()[:16]}"
        storage.write_arrays(self._path(name), {**arrays, _AXES: self._axes})
        self._written.add(name)
        return name

    def read(self, name: str) -> Arrays:
        """Returns a file's arrays, and refuses a file that was written for other axes."""
        arrays = storage.read_arrays(self._path(name))
        if not np.array_equal(arrays.pop(_AXES, self._axes), self._axes):
            problem = f"its classes, views or features are not those of {MODEL_FILE}"
            raise storage.damaged(self._path(name), problem)
        return arrays

    def write_backbone(self, backbone: Backbone | None) -> str | None:
        return self._write_once(f"backbone-{backbone.fingerprint}", backbone) if backbone else None

    def write_sentences(self, encoder: SentenceEncoder | None) -> str | None:
        return self._write_once(encoder.name, encoder) if encoder else None

    def _write_once(self, name: str, pretrained: Backbone | SentenceEncoder) -> str:
        """Writes a pretrained model unless the run has it already, and returns its name."""
        if not storage.exists(f"{self._folder.backbone_file(name)}.json"):
            pretrained.save(self._folder.backbone_file(name))
        self._written.add(name)
        return name

    def read_backbone(self, name: str | None) -> Backbone | None:
        return self._pretrained.backbone(self._folder.backbone_file(name)) if name else None

    def read_sentences(self, name: str | None) -> SentenceEncoder | None:
        return self._pretrained.sentences(self._folder.backbone_file(name)) if name else None

    def remove_unused(self) -> None:
        """Removes the files of an earlier model that the one just written does not use."""
        for file_name in storage.names_in(self._folder.file(MODEL_FOLDER)):
            kind = file_name.partition("-")[0]
            name = file_name.partition(".")[0]
            if kind in _FILE_KINDS and name not in self._written:
                storage.remove(self._folder.file(MODEL_FOLDER, file_name))

    def _path(self, name: str) -> str:
        return self._folder.file(MODEL_FOLDER, f"{name}.safetensors")


def _write_tagger(tagger: Tagger, files: _ArrayFiles) -> _TaggerEntry:
    """Writes the tagger's backbone and arrays, and returns its entry for model.json."""
    backbone = files.write_backbone(tagger.backbone)
    variables = files.write("tagger", _arrays_of_parts(vars(tagger)))
    return _TaggerEntry(tagger.spec.to_json(), tagger.accuracy, backbone, variables)


def _read_tagger(entry: _TaggerEntry, files: _ArrayFiles) -> Tagger:
    """Returns the tagger that an entry of model.json describes."""
    spec = MemberSpec.from_json(entry.spec, files.model_file)
    parts = _parts_from_arrays(files.read(entry.variables))
    return Tagger(spec, files.read_backbone(entry.backbone), accuracy=entry.accuracy, **parts)


def _write_stack(stack: Stack, files: _ArrayFiles) -> _StackEntry:
    """Writes the arrays of the stack's experts and weights, and returns its entry."""
    variables = files.write("stack", _arrays_of_parts(vars(stack.experts) | vars(stack)))
    encoder = stack.experts.encoder
    sentences = files.write_sentences(encoder.sentences)
    return _StackEntry(stack.experts.joint_member, encoder.to_json(), variables, sentences)


def _read_stack(entry: _StackEntry, files: _ArrayFiles) -> Stack:
    """Returns the stack that an entry of model.json describes."""
    parts = _parts_from_arrays(current_stack_arrays(files.read(entry.variables)))
    mix = parts.pop("mix")
    sentences = files.read_sentences(entry.sentences)
    encoder = replace(ColumnEncoder.from_json(entry.encoder), sentences=sentences)
    return Stack(Experts(encoder, joint_member=entry.joint_member, **parts), mix)


def _arrays_of_parts(attributes: Mapping[str, Any]) -> Arrays:
    """Returns the arrays of those `attributes` that `_PART_TYPES` lists, named PART/FIELD.

    Other attributes, and parts that are None, are left out.
    """
    arrays = {}
    for name in _PART_TYPES:
        if part := attributes.get(name):
            for field in fields(part):
                arrays[f"{name}/{field.name}"] = getattr(part, field.name)
    return arrays


def _parts_from_arrays(arrays: Arrays) -> dict[str, Any]:
    """Returns the dataclasses by name, from the arrays that `_arrays_of_parts` made of them."""
    arrays_by_part: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for path, array in arrays.items():
        name, _, field = path.partition("/")
        arrays_by_part[name][field] = array
    return {name: _PART_TYPES[name](**values) for name, values in arrays_by_part.items()}


def _axes(schema: Schema, task: Task) -> np.ndarray:
    """Returns, as JSON bytes, the names along a head's rows and columns.

    They are kept with the weights, so that a head is never used with other classes or views.
    """
    names = {
        "classes": task.classes,
        "views": schema.sub_bags,
        "features": schema.feature_names,
        "columns": [column.name for column in schema.columns],
    }
    return np.frombuffer(json.dumps(names).encode(), np.uint8)
