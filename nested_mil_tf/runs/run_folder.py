"""A run folder: the model, how it was chosen, and the records that it came from."""

import hashlib
import logging
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from nested_mil_tf.runs.work_folder import WorkFolder
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import DESCRIPTION_FILE, Records

_log = logging.getLogger(__name__)
MODEL_FOLDER, MODEL_FILE = "model", "model.json"
_TRAINING_FILE = "training.json"


@dataclass(frozen=True)
class RunFolder(WorkFolder):
    """It is the first target's, and holds one such folder for each further target."""

    holder: "RunFolder | None" = None
    flag = "--run"

    def of_target(self, number: int) -> "RunFolder":
        return RunFolder(self.file("targets", str(number + 1)), self) if number else self

    @property
    def by_target(self) -> list["RunFolder"]:
        return [self.of_target(number) for number in range(self.started().get("targets", 1))]

    def backbone_file(self, name: str) -> str:
        """The first target's, if that has it."""
        shared = self.holder and self.holder.file(MODEL_FOLDER, name)
        return (
            shared if shared and storage.exists(f"{shared}.json") else self.file(MODEL_FOLDER, name)
        )

    @property
    def is_finished(self) -> bool:
        return storage.exists(self.file(_TRAINING_FILE))

    @property
    def has_model(self) -> bool:
        return storage.exists(self.file(MODEL_FOLDER, MODEL_FILE))

    @property
    def model_id(self) -> str:
        """Names the whole model by its content: each model.json names its weights by theirs."""
        digest = hashlib.sha256()
        for target in (self.holder or self).by_target:
            digest.update(storage.read_bytes(target.file(MODEL_FOLDER, MODEL_FILE)))
        # With a letter first, no spreadsheet takes it for a number.
        return f"model-{digest.hexdigest()[:12]}"

    @property
    def photo_index(self) -> str:
        return self.file("photo_index")

    @property
    def has_progress(self) -> bool:
        return self.has_model or super().has_progress

    @property
    def name(self) -> str:
        return os.path.basename(storage.resolve(self.path))

    def finish(self, training: dict[str, Any]) -> None:
        finished = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
        storage.write_json(self.file(_TRAINING_FILE), training | {"finished": finished})

    def training(self) -> dict[str, Any]:
        """The leaderboard, the curves and any cross-validation; empty until the run ends."""
        return storage.read_json(self.file(_TRAINING_FILE)) if self.is_finished else {}

    def check_has_model(self) -> None:
        self.started()
        if not self.has_model:
            raise InputError(
                f"{self.path} has no model yet. Run the same `train` command to finish it."
            )
        if not self.is_finished:
            _log.warning("Training has not finished: this is an early model from %s.", self.path)

    def records(self) -> Records:
        """The records that the run was trained on."""
        where = self.started()["records"]
        for way in where["paths"]:
            folder = way if "://" in way or os.path.isabs(way) else os.path.normpath(self.file(way))
            if storage.exists(storage.join(folder, DESCRIPTION_FILE)):
                records = Records(folder, where["fingerprint"])
                if records.description.fingerprint == where["fingerprint"]:
                    return records
        raise InputError(
            f"The records of {self.path} are no longer at {where['paths'][-1]}, or have changed. "
            "Say which to use with --records."
        )
