"""The folder that `train` or `experiment` works in, and can go on from after a stop."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from nested_mil_tf.backbones.catalogue import load_backbone
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_settings import (
    RecordsReference,
    RunSettings,
    TargetRequest,
    TargetSettings,
    TargetSetup,
)
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.storage.migrations import runs as run_migrations
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import DESCRIPTION_FILE, Records

CHECKPOINT_FILE = "checkpoint.safetensors"
MODEL_FILE = "model.json"
MODEL_FOLDER = "model"
PLAN_FILE = "plan.json"
RECORDS_FOLDER = "records"
_SETTINGS_FILE = "run.json"
_TRAINING_FILE = "training.json"


@dataclass(frozen=True)
class RunFolder:
    """A run: its settings, a folder for each target, and the index of the training photos."""

    path: str
    flag: str = "--run"
    """The flag that named the folder, for messages."""

    def file(self, *names: str) -> str:
        return storage.join(self.path, *names)

    @property
    def name(self) -> str:
        return os.path.basename(storage.resolve(self.path))

    @property
    def photo_index(self) -> str:
        """Returns the folder of the index in which reused training photos are found."""
        return self.file("photo_index")

    @property
    def has_started(self) -> bool:
        return storage.exists(self.file(_SETTINGS_FILE))

    @property
    def has_progress(self) -> bool:
        """Whether anything was learnt yet. Until then, the run may start with other settings."""
        return _has_progress(self.path)

    @property
    def format_version(self) -> int:
        """Returns the version in which the run is stored."""
        return self._stored_settings()["format_version"]

    def settings(self) -> RunSettings:
        """Returns the content of run.json, and refuses a folder that has none."""
        return self._parsed(run_migrations.current_settings(self._stored_settings(), self.path))

    @property
    def targets(self) -> list["TargetFolder"]:
        """Returns each target's folder, in the order of the schema's targets."""
        return [self._target(settings) for settings in self.settings().targets]

    @property
    def model_id(self) -> str:
        """Returns a hash of the targets' model.json files, which name the weights by content."""
        digest = hashlib.sha256()
        for target in self.targets:
            digest.update(storage.read_bytes(target.model_file))
        # With a letter first, no spreadsheet takes it for a number.
        return f"model-{digest.hexdigest()[:12]}"

    def records(self) -> Records:
        """Returns the records that the run was trained on, as they were then."""
        reference = self.settings().records
        for path in reference.paths:
            folder = path
            if "://" not in path and not os.path.isabs(path):
                folder = os.path.normpath(self.file(path))
            if storage.exists(storage.join(folder, DESCRIPTION_FILE)):
                records = Records(folder, reference.fingerprint)
                if records.info.fingerprint == reference.fingerprint:
                    return records
        raise InputError(
            f"The records of {self.path} are no longer at {reference.paths[-1]}, or have changed. "
            "Say which to use with --records."
        )

    def check_has_model(self) -> None:
        """Refuses a run in which any target has no model yet."""
        for target in self.targets:
            if not target.has_model:
                raise InputError(
                    f"{target.path} has no model yet. Run the same `train` command to finish it."
                )

    def check_is_ours(self) -> None:
        """Refuses a folder that has files but no run.json, so that no user's file is written over.

        Hidden files are allowed, and so are the records that `train --source` writes first.
        """
        names = [name for name in storage.names_in(self.path) if not name.startswith(".")]
        strange = [name for name in names if name != RECORDS_FOLDER]
        if strange and _SETTINGS_FILE not in names:
            raise InputError(
                f"{self.flag}={self.path} holds {strange[0]!r} and is not a run folder, so it is "
                "left alone. Give a new or empty folder."
            )

    def check_same_bags(self, records: Records) -> None:
        """Refuses other records than those that the run began with."""
        if self.settings().records.fingerprint != records.info.fingerprint:
            raise InputError(
                f"{self.path} was started on other cases, labels or splits than "
                f"{records.info.source} has now. Give a new {self.flag} folder."
            )

    @contextmanager
    def claim(
        self,
        records: Records,
        requests: Sequence[TargetRequest],
        policy_flags: Mapping[str, Any] | None = None,
        deals_folds: bool = True,
    ) -> Iterator[None]:
        """Starts the run, or checks that it was started alike, and keeps other processes out.

        `requests` has an item for each target of the records. `policy_flags` are the review
        policy's options as typed, for run.json. A target that has learnt nothing yet takes new
        settings. `deals_folds` is false for work that trains on the records' own split.
        """
        self.check_is_ours()
        message_if_taken = (
            f"Another process is training in {self.path}. Wait for it, stop it, or give another "
            f"{self.flag}."
        )
        with storage.locked(self.path, message_if_taken):
            if self._is_same_work(records, requests):
                self._convert_if_earlier(records, requests, deals_folds)
                self._restart_changed_targets(requests, dict(policy_flags or {}))
            else:
                self._start(records, requests, dict(policy_flags or {}))
            yield

    def _is_same_work(self, records: Records, requests: Sequence[TargetRequest]) -> bool:
        """Whether the run can go on. Refuses a command that would not fit what it has learnt."""
        if not self.has_started:
            return False
        settings = self.settings()
        conflicts = []
        is_changed = False
        for target, request in zip(self.targets, requests, strict=False):
            differences = target.stored.differences(request.options)
            is_changed |= bool(differences)
            if target.has_progress:
                conflicts += differences
        has_same_cases = settings.records.fingerprint == records.info.fingerprint
        if not has_same_cases or len(settings.targets) != len(requests):
            conflicts.append(f"--records={records.folder} holds other cases, labels or splits")
        if not self.has_progress:
            return not (conflicts or is_changed)
        if conflicts:
            raise InputError(
                f"{self.path} was started differently: {'; '.join(dict.fromkeys(conflicts))}. Use "
                f"the first settings to go on, or give a new {self.flag} folder."
            )
        return True

    def _start(
        self, records: Records, requests: Sequence[TargetRequest], policy_flags: dict[str, Any]
    ) -> None:
        """Writes the settings of a run that has learnt nothing yet."""
        names = records.schema.target_names
        targets = [
            TargetSettings.from_request(number, names[number], request)
            for number, request in enumerate(requests)
        ]
        reference = RecordsReference(records.info.fingerprint, self._paths_to(records))
        # An earlier start with other settings may have left its plan.
        for settings in targets:
            storage.remove(self._target(settings).file(PLAN_FILE))
        self._write(RunSettings(reference, targets, policy_flags))

    def _restart_changed_targets(
        self, requests: Sequence[TargetRequest], policy_flags: dict[str, Any]
    ) -> None:
        """Writes new settings for the targets whose options differ. None has learnt anything."""
        settings = self.settings()
        targets = list(settings.targets)
        for number, request in enumerate(requests):
            if targets[number].differences(request.options):
                targets[number] = TargetSettings.from_request(number, targets[number].name, request)
                storage.remove(self._target(targets[number]).file(PLAN_FILE))
        if targets != settings.targets:
            self._write(RunSettings(settings.records, targets, policy_flags))

    def _convert_if_earlier(
        self, records: Records, requests: Sequence[TargetRequest], deals_folds: bool
    ) -> None:
        """Readies a stopped run of an earlier version to go on under today's code."""
        stored = self._stored_settings()
        is_finished = all(target.is_finished for target in self.targets)
        if stored["format_version"] < FORMAT_VERSION and not is_finished:
            converted = run_migrations.convert_stopped_run(
                stored, self.path, records, requests[0].resolve, load_backbone, deals_folds
            )
            self._write(self._parsed(converted))

    def _target(self, settings: TargetSettings) -> "TargetFolder":
        path = self.file(*settings.folder.split("/")) if settings.folder else self.path
        return TargetFolder(path, self, settings)

    def _paths_to(self, records: Records) -> list[str]:
        """Returns the ways to the records. A relative one works when both are moved together."""
        if "://" in self.path + records.folder:
            return [records.folder]
        here = os.path.abspath(self.path)
        there = os.path.abspath(records.folder)
        # On Windows, no relative path leads to another drive.
        if os.path.splitdrive(here)[0].lower() != os.path.splitdrive(there)[0].lower():
            return [there]
        return [os.path.relpath(there, here), there]

    def _stored_settings(self) -> dict[str, Any]:
        """Returns run.json as it is on disk, in the version that wrote it."""
        path = self.file(_SETTINGS_FILE)
        if not storage.exists(path):
            raise InputError(
                f"{self.flag}={self.path} is not a run folder ({_SETTINGS_FILE} is missing). Give "
                "the folder that `nested-mil train --run` wrote."
            )
        stored = storage.read_json(path)
        storage.check_format_version(path, stored["format_version"], FORMAT_VERSION)
        return stored

    def _parsed(self, stored: dict[str, Any]) -> RunSettings:
        return storage.from_json(stored, RunSettings, self.file(_SETTINGS_FILE))

    def _write(self, settings: RunSettings) -> None:
        stored = {"format_version": FORMAT_VERSION, **storage.to_json(settings)}
        storage.write_json(self.file(_SETTINGS_FILE), stored)


@dataclass(frozen=True)
class TargetFolder:
    """The part of a run that belongs to one target: its trials, its model and how it was chosen."""

    path: str
    run: RunFolder
    stored: TargetSettings = field(compare=False)
    """Its entry in run.json."""

    def file(self, *names: str) -> str:
        return storage.join(self.path, *names)

    @property
    def setup(self) -> TargetSetup:
        """Returns what was settled when the run began. Every run that can go on has that."""
        assert self.stored.setup
        return self.stored.setup

    def first_options(self, options: TrainOptions) -> TrainOptions:
        """Returns `options` with the values, defaults included, that the run began with."""
        return replace(options, **self.stored.options)

    @property
    def model_file(self) -> str:
        return self.file(MODEL_FOLDER, MODEL_FILE)

    @property
    def has_model(self) -> bool:
        """Whether there is a model to answer with, if only an early one."""
        return storage.exists(self.model_file)

    @property
    def has_progress(self) -> bool:
        """Whether this target has a model or a checkpoint, whatever the others have."""
        return self.has_model or _has_progress(self.file("trials"))

    @property
    def is_finished(self) -> bool:
        return storage.exists(self.file(_TRAINING_FILE))

    def backbone_file(self, name: str) -> str:
        """Returns where a backbone is kept, without a suffix.

        That is the run's own model folder if it has one of this name, so that targets can share it.
        Otherwise it is the target's model folder.
        """
        shared = self.run.file(MODEL_FOLDER, name)
        if storage.exists(f"{shared}.json"):
            return shared
        return self.file(MODEL_FOLDER, name)

    def finish(self, training: dict[str, Any]) -> None:
        """Writes training.json, which marks the target as finished."""
        finished = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
        storage.write_json(self.file(_TRAINING_FILE), training | {"finished": finished})

    def training(self) -> dict[str, Any]:
        """Returns training.json: leaderboard, curves, any cross-validation. {} if unfinished."""
        if not self.is_finished:
            return {}
        return storage.read_json(self.file(_TRAINING_FILE))


def _has_progress(folder: str) -> bool:
    """Whether the folder holds a model or a trial's checkpoint."""
    names = (CHECKPOINT_FILE, MODEL_FILE)
    return any(os.path.basename(path) in names for path in storage.files_under(folder))
