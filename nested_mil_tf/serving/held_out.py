"""The held-out scores that a model was calibrated on, kept for other targets and for `audit`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import Calibration, Doubts, Task, Truth
from tf_records import storage
from tf_records.errors import InputError

_FILE = "held_out.safetensors"


class HeldOutCases(NamedTuple):
    bags: np.ndarray
    """Positions in the run's own records."""
    scores: np.ndarray
    doubts: Doubts
    truth: Truth
    trained_on: Truth
    """Of all the bags that the model learnt from."""

    def calibration(self, task: Task, flags: Mapping[str, Any]) -> Calibration:
        return task.calibrate(self.scores, self.doubts, self.truth, self.trained_on, flags)

    def aimed(self, task: Task, calibration: Calibration, flags: Mapping[str, Any]) -> Calibration:
        return task.aimed(calibration, self.scores, self.doubts, self.truth, self.trained_on, flags)

    def save(self, run: RunFolder) -> None:
        arrays = {"bags": self.bags, "scores": self.scores}
        for group in ("doubts", "truth", "trained_on"):
            parts = getattr(self, group)._asdict()
            arrays |= {f"{group}/{name}": np.asarray(part) for name, part in parts.items()}
        storage.write_arrays(run.file(_FILE), arrays)

    @classmethod
    def load(cls, run: RunFolder, wanted_by: str) -> Self:
        if not run.is_finished:
            raise InputError(
                f"{wanted_by} needs a finished run. Run the same `train` command to finish "
                f"{run.path}."
            )
        if not storage.exists(run.file(_FILE)):
            raise InputError(
                f"{wanted_by} needs the held-out predictions that `train` now keeps, and "
                f"{run.path} was trained without them. Train into a new --run folder."
            )
        arrays = storage.read_arrays(run.file(_FILE))

        def group(name: str, kind: Any) -> Any:
            return kind(*(arrays[f"{name}/{field}"] for field in kind._fields))

        return cls(
            arrays["bags"],
            arrays["scores"],
            group("doubts", Doubts),
            group("truth", Truth),
            group("trained_on", Truth),
        )
