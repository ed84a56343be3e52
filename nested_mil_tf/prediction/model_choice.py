"""The model that a user names to answer with: a run or an export. Imports no TensorFlow."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from nested_mil_tf.config import Precision
from nested_mil_tf.export.folder import GRAPH_FILE, LITE_FILE, is_lite, newest
from nested_mil_tf.keras_settings import own_keras_settings, tensorflow_would_hang
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.settings import check_choice
from tf_records import storage
from tf_records.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from nested_mil_tf.inference.interface import Served
    from tf_records.records import Records


SPOT_SHARE = 0.05
SPOT_SHARE_HELP = "The share of all cases that are drawn as spot checks, by a hash of their ids."
MEMORY_HELP = "A folder of the photos seen before, to find reuse in. This call adds to it."


def checked_spot_share(share: float) -> float:
    if not 0 <= share <= 1:
        raise InputError(f"--spot_share={share} is not a share. Give one from 0 to 1.")
    return share


@dataclass(frozen=True)
class ModelChoice:
    run: str | os.PathLike[str] | None
    saved_model: str | os.PathLike[str] | None
    aims: Mapping[str, Any]
    precision: Precision

    def __post_init__(self) -> None:
        if bool(self.run) == bool(self.saved_model):
            raise InputError("Give one of --run and --saved_model: the model to predict with.")
        check_choice("precision", self.precision, Precision)
        changed = [*sorted(self.aims), *["precision"] * (self.precision != "float32")]
        if changed and self.saved_model:
            raise InputError(
                f"--{changed[0]} is fixed inside an export. Give it to `export`, or predict with "
                "--run."
            )

    @property
    def run_folder(self) -> RunFolder | None:
        return RunFolder(os.fspath(self.run)) if self.run else None

    @cached_property
    def is_lite(self) -> bool:
        return bool(self.saved_model and is_lite(os.fspath(self.saved_model)))

    def pinned(self) -> Self:
        """Returns a choice of the same model from any current folder, and after later exports."""
        aims = dict(self.aims)
        if "costs" in aims:
            aims["costs"] = storage.resolve(aims["costs"])
        if self.saved_model:
            version = newest(os.fspath(self.saved_model))
            return replace(self, saved_model=storage.resolve(version))
        assert self.run
        return replace(self, run=storage.resolve(os.fspath(self.run)), aims=aims)

    def fingerprint(self) -> str:
        """Returns a text that changes with the model's files, and with its table of costs."""
        if run := self.run_folder:
            costs = storage.read_bytes(self.aims["costs"]) if "costs" in self.aims else b""
            return run.model_id + hashlib.sha256(costs).hexdigest()
        # Exports of one run share its id, but not its thresholds or precision.
        assert self.saved_model
        folder = newest(os.fspath(self.saved_model))
        if self.is_lite:
            names = [LITE_FILE, "answer.tflite"]
        else:
            names = [GRAPH_FILE, "variables/variables.index"]
        files = [storage.read_bytes(storage.join(folder, name)) for name in names]
        return hashlib.sha256(b"".join(files)).hexdigest()

    def settings(self) -> AbstractContextManager:
        """Returns the context to open and use the model in."""
        if self.is_lite or tensorflow_would_hang():
            return nullcontext()
        return own_keras_settings()

    def opened_on(self, records: "Records", bags: "np.ndarray") -> "Served":
        """For these stored cases alone."""
        if not (run := self.run_folder):
            return self.opened()
        from nested_mil_tf.inference.policy_changes import aimed_models
        from nested_mil_tf.inference.stored_predictor import StoredPredictor

        return StoredPredictor(aimed_models(run, self.aims), records, bags)

    def opened(self) -> "Served":
        if self.saved_model and self.is_lite:
            from nested_mil_tf.inference.lite_model import LiteModel

            return LiteModel(os.fspath(self.saved_model))
        if tensorflow_would_hang():
            from nested_mil_tf.prediction.model_process import ModelProcess

            return ModelProcess(self)
        from nested_mil_tf.export.saved_model import SavedPredictor
        from nested_mil_tf.inference.policy_changes import aimed_models
        from nested_mil_tf.inference.predictor import Predictor

        if run := self.run_folder:
            return Predictor(*aimed_models(run, self.aims), precision=self.precision)
        assert self.saved_model
        return SavedPredictor(os.fspath(self.saved_model))
