"""A folder that one command works in and can go on from: what was asked, and what that meant."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from nested_mil_tf.options import TrainOptions
from nested_mil_tf.storage import FORMAT_VERSION, version_1
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.splitting.groups import stated_group

CHECKPOINT_FILE = "checkpoint.safetensors"
PLAN_FILE = "plan.json"
RECORDS_FOLDER = "records"
_START_FILE = "run.json"
# Where a run trains is no part of what it learns, and may change on resuming.
_MAY_CHANGE = ("placement", "devices")

Resolver = Callable[[Any], dict[str, Any]]
"""Takes a precision, or None for this machine's best, to all that the flags leave open."""


@dataclass(frozen=True)
class WorkFolder:
    path: str

    flag: ClassVar[str] = "--out"

    def file(self, *names: str) -> str:
        return storage.join(self.path, *names)

    @property
    def has_started(self) -> bool:
        return storage.exists(self.file(_START_FILE))

    @property
    def is_finished(self) -> bool:
        return False

    @property
    def has_progress(self) -> bool:
        """Work that stopped before its first checkpoint may start again with other settings."""
        return any(path.endswith(CHECKPOINT_FILE) for path in storage.files_under(self.path))

    def check_is_ours(self) -> None:
        names = [name for name in storage.names_in(self.path) if not name.startswith(".")]
        strange = [name for name in names if name != RECORDS_FOLDER]
        if strange and _START_FILE not in names:
            raise InputError(
                f"{self.flag}={self.path} holds {strange[0]!r} and is not a run folder, so it is "
                "left alone. Give a new or empty folder."
            )

    def check_same_bags(self, records: Records) -> None:
        if self.started()["records"]["fingerprint"] != records.description.fingerprint:
            raise InputError(
                f"{self.path} was started on other cases, labels or splits than "
                f"{records.description.source} has now. Give a new {self.flag} folder."
            )

    @contextmanager
    def claimed(self, options: TrainOptions, records: Records, resolve: Resolver) -> Iterator[None]:
        """Makes the folder or checks that it is this same work's, and keeps other processes out."""
        self.check_is_ours()
        taken = (
            f"Another process is training in {self.path}. Wait for it, stop it, or give another "
            f"{self.flag}."
        )
        with storage.locked(self.path, taken):
            self._start(_flags(options), records, resolve)
            if not self.started().get("joins_shared_photos"):
                # Work from before version 3 goes on with the folds that its trials were run on.
                records.groups = list(map(stated_group, records.entries))
            yield

    def _start(self, flags: dict[str, Any], records: Records, resolve: Resolver) -> None:
        started = self.started() if self.has_started else None
        changes = started and _changes(started, flags, records)
        if changes and self.has_progress:
            raise InputError(
                f"{self.path} was started differently: {'; '.join(changes)}. Use the first "
                f"settings to go on, or give a new {self.flag} folder."
            )
        if changes or not started:
            where = {"fingerprint": records.description.fingerprint, "paths": self._ways(records)}
            started = {**flags, "records": where, "joins_shared_photos": True, **resolve(None)}
            storage.remove(self.file(PLAN_FILE))
        elif "design" not in started and not self.is_finished:
            started |= resolve(started.pop("precision"))
        else:
            return
        storage.write_json(self.file(_START_FILE), started | {"format_version": FORMAT_VERSION})

    def _ways(self, records: Records) -> list[str]:
        """The relative path goes on working when run and records are moved together."""
        if "://" in self.path + records.folder:
            return [records.folder]
        here, there = os.path.abspath(self.path), os.path.abspath(records.folder)
        # On Windows, no relative path leads to another drive.
        same_drive = os.path.splitdrive(here)[0].lower() == os.path.splitdrive(there)[0].lower()
        return [os.path.relpath(there, here), there] if same_drive else [there]

    def started(self) -> dict[str, Any]:
        path = self.file(_START_FILE)
        if not storage.exists(path):
            raise InputError(
                f"{self.flag}={self.path} is not a run folder ({_START_FILE} is missing). Give the "
                "folder that `nested-mil train --run` wrote."
            )
        started = storage.read_json(path)
        storage.check_format_version(path, started["format_version"], FORMAT_VERSION)
        return version_1.run(started) if started["format_version"] == 1 else started

    def first_options(self, options: TrainOptions) -> TrainOptions:
        """With the defaults of the day that the work began."""
        return replace(options, **self.started()["options"])


def _flags(options: TrainOptions) -> dict[str, Any]:
    """The options' values, and the names of those that are not merely the default."""
    values = {name: value for name, value in options.given().items() if name not in _MAY_CHANGE}
    defaults = TrainOptions().given()
    asked = [name for name, value in values.items() if value != defaults.get(name)]
    return {"options": json.loads(json.dumps(values)), "asked": asked}


def _changes(started: dict[str, Any], flags: dict[str, Any], records: Records) -> list[str]:
    before, now = started["options"], flags["options"]
    changes = [
        f"--{name} was {before.get(name, 'unset')} and is now {now.get(name, 'unset')}"
        for name in sorted({*started["asked"], *flags["asked"]})
        if before.get(name) != now.get(name)
    ]
    if started["records"]["fingerprint"] != records.description.fingerprint:
        changes.append(f"--records={records.folder} holds other cases, labels or splits")
    return changes
