"""The model that a user names to answer with: a run or an export. Imports no TensorFlow."""

import hashlib
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.exports.folder import (
    LITE_FILE,
    SAVED_MODEL_FILE,
    holds_export,
    is_lite,
    newest_export,
)
from nested_mil_tf.keras_settings import default_keras_settings, tensorflow_would_hang
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.settings import check_choice
from tf_records import storage
from tf_records.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from nested_mil_tf.inference.predictor import Served
    from tf_records.records import Records

SPOT_SHARE = 0.05
SPOT_SHARE_HELP = "The share of all cases that are drawn as spot checks, by a hash of their ids."
MEMORY_HELP = (
    "A folder that keeps every answer, the queue for `review`, and the photos to find reuse in."
)

# The files of an export that change with its weights, thresholds and precision.
_LITE_FILES_TO_HASH = (LITE_FILE, "answer.tflite")
_SAVED_MODEL_FILES_TO_HASH = (SAVED_MODEL_FILE, "variables/variables.index")


def checked_spot_share(share: float) -> float:
    """Returns `share`, and refuses one outside 0 to 1."""
    if not 0 <= share <= 1:
        raise InputError(f"--spot_share={share} is not a share. Give one from 0 to 1.")
    return share


@dataclass(frozen=True)
class ModelChoice:
    """Names either a run or an export. Only a run can take another policy or precision."""

    run: str | os.PathLike[str] | None = None
    saved_model: str | os.PathLike[str] | None = None
    """An export of either format."""
    policy: ReviewPolicy = field(default_factory=ReviewPolicy)
    """The options that replace those of the run's own review policy."""
    precision: BackbonePrecision = "float32"

    def __post_init__(self) -> None:
        if bool(self.run) == bool(self.saved_model):
            raise InputError("Give one of --run and --saved_model: the model to predict with.")
        if (run := self.run_folder) and not run.has_started and holds_export(run.path):
            raise InputError(f"--run={run.path} is an export. Give it as --saved_model.")
        check_choice("precision", self.precision, BackbonePrecision)
        overrides = sorted(self.policy.given())
        if self.precision != "float32":
            overrides.append("precision")
        if overrides and self.saved_model:
            raise InputError(
                f"--{overrides[0]} is fixed inside an export. Give it to `export`, or predict "
                "with --run."
            )

    @property
    def run_folder(self) -> RunFolder | None:
        return RunFolder(os.fspath(self.run)) if self.run else None

    @property
    def photo_index(self) -> str | None:
        """Returns the folder in which to look for reused training photos. An export has none."""
        return self.run_folder.photo_index if self.run_folder else None

    @cached_property
    def is_lite(self) -> bool:
        return bool(self.saved_model) and is_lite(self._export_folder())

    def pinned(self) -> Self:
        """Returns the same choice with absolute paths, and with an export's version fixed.

        So it names the same model after a change of the current folder, or a later export.
        """
        if not self.run:
            return replace(self, saved_model=storage.resolve(self._export_folder()))
        policy = self.policy
        if policy.costs is not None:
            policy = replace(policy, costs=storage.resolve(policy.costs))
        return replace(self, run=storage.resolve(os.fspath(self.run)), policy=policy)

    def fingerprint(self) -> str:
        """Returns a text that changes with the model's files, and with its table of costs."""
        if run := self.run_folder:
            costs = b"" if self.policy.costs is None else storage.read_bytes(self.policy.costs)
            return run.model_id + hashlib.sha256(costs).hexdigest()
        # Exports of one run share its id, but not its thresholds or precision.
        folder = self._export_folder()
        names = _LITE_FILES_TO_HASH if self.is_lite else _SAVED_MODEL_FILES_TO_HASH
        contents = [storage.read_bytes(storage.join(folder, name)) for name in names]
        return hashlib.sha256(b"".join(contents)).hexdigest()

    def settings(self) -> AbstractContextManager:
        """Returns the context to open and use the model in, which sets Keras's settings.

        It does nothing if this process won't run TensorFlow: for a light export, or in a fork.
        """
        if self.is_lite or tensorflow_would_hang():
            return nullcontext()
        return default_keras_settings()

    def open(self) -> "Served":
        """Returns the model, ready to answer. It imports only what that model needs."""
        if self.is_lite:
            from nested_mil_tf.exports.lite_format import open_lite

            return open_lite(self._export_folder())
        if tensorflow_would_hang():
            from nested_mil_tf.prediction.model_process import ModelProcess

            return ModelProcess(self)
        if run := self.run_folder:
            from nested_mil_tf.inference.policy_changes import model_with_policy
            from nested_mil_tf.inference.run_predictor import run_predictor

            model = model_with_policy(run, self.policy)
            return run_predictor(model, precision=self.precision)
        from nested_mil_tf.exports.saved_model import LoadedSavedModel

        return LoadedSavedModel(self._export_folder())

    def open_for_stored(
        self, records: "Records", bags: "np.ndarray", precision: BackbonePrecision | None = None
    ) -> "Served":
        """Returns the model for these stored cases alone. A run uses its cached features.

        Those are in the precision of its training, unless another is given.
        """
        run = self.run_folder
        if run is None:
            return self.open()
        from nested_mil_tf.inference.policy_changes import model_with_policy
        from nested_mil_tf.inference.run_predictor import cached_predictor

        return cached_predictor(model_with_policy(run, self.policy), records, bags, precision)

    def _export_folder(self) -> str:
        """Returns the chosen export's own folder."""
        assert self.saved_model
        return newest_export(os.fspath(self.saved_model))
