"""A model's answers on labelled bags, beside the truth."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.review.base import Signs
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.storage import version_1
from nested_mil_tf.tasks.base import Results
from tf_records import storage
from tf_records.records import Records

_FOLDS_FILE = "cross_validation.safetensors"


def judge(
    model: TargetModel,
    records: Records,
    bags: np.ndarray,
    estimates: np.ndarray,
    present: np.ndarray,
) -> Results:
    """`present` says which of the model's views each bag has, once its photos are tagged."""
    decision = model.calibration.decide(estimates)
    reasons = model.reasons(Signs(unsure=decision.unsure, present=present))
    return Results(
        bags,
        *model.task.recorded(records, bags),
        present,
        estimates,
        decision.given.numpy(),
        decision.confidence.numpy(),
        np.any(list(reasons.values()), axis=0),
        records.group_numbers[bags],
    )


def right_bags(model: TargetModel, results: Results) -> np.ndarray:
    return model.task.is_right(results.given, results.truth)


def measured_bags(model: TargetModel, results: Results) -> np.ndarray:
    return model.task.measured(results.given, results.truth)


def pooled(folds: Sequence[Results]) -> Results:
    return Results(*(np.concatenate([getattr(r, f.name) for r in folds]) for f in fields(Results)))


def save_folds(run: RunFolder, folds: Sequence[Results]) -> None:
    arrays = {f"{at}/{name}": a for at, fold in enumerate(folds) for name, a in vars(fold).items()}
    storage.write_arrays(run.file(_FOLDS_FILE), arrays)


def load_folds(run: RunFolder, records: Records) -> list[Results]:
    arrays = version_1.fold_results(storage.read_arrays(run.file(_FOLDS_FILE)))
    names = [field.name for field in fields(Results)]
    for name in [name for name in arrays if name.endswith("/bags")]:
        arrays[name.replace("bags", "groups")] = records.group_numbers[arrays[name]]
    return [
        Results(*(arrays[f"{at}/{n}"] for n in names)) for at in range(len(arrays) // len(names))
    ]
