"""A model's answers on labelled cases, beside the truth."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.review.reasons import Signs
from nested_mil_tf.runs.run_folder import TargetFolder
from nested_mil_tf.storage.migrations import version_1
from nested_mil_tf.tasks.base import Results
from tf_records import storage
from tf_records.records import Records

_FOLDS_FILE = "cross_validation.safetensors"
_FIELD_NAMES = [field.name for field in fields(Results)]


def make_results(
    model: TargetModel,
    records: Records,
    bags: np.ndarray,
    estimates: np.ndarray,
    present: np.ndarray,
) -> Results:
    """Returns the answers and review flags that follow from `estimates`, beside the truth.

    `bags` are positions in the records. `present` [bags, views] says which of the model's views
    each case has, once its photos are tagged.
    """
    decision = model.calibration.decide(estimates)
    used = records.counts[bags].sum(axis=1)
    too_large = model.calibration.rule.is_too_large(estimates)
    signs = Signs(unsure=decision.unsure, present=present, used=used, too_large=too_large)
    by_reason = model.reasons(signs)
    truth = model.task.recorded(records, bags)
    return Results(
        bags=bags,
        targets=truth.targets,
        known=truth.known,
        present=present,
        estimates=estimates,
        given=decision.given,
        confidence=decision.confidence,
        review=np.any(list(by_reason.values()), axis=0),
        groups=records.group_numbers[bags],
    )


def right_bags(model: TargetModel, results: Results) -> np.ndarray:
    """Marks the cases whose answer is right."""
    return model.task.is_right(results.given, results.truth)


def measured_bags(model: TargetModel, results: Results) -> np.ndarray:
    """Returns a number for each case, such as its error, whose mean is the task's main measure."""
    return model.task.measured(results.given, results.truth)


def pool_folds(folds: Sequence[Results]) -> Results:
    """Returns the results of all folds, one after another."""
    arrays = {
        name: np.concatenate([getattr(fold, name) for fold in folds]) for name in _FIELD_NAMES
    }
    return Results(**arrays)


def save_folds(folder: TargetFolder, folds: Sequence[Results]) -> None:
    """Writes each fold's results of a cross-validation, with arrays named FOLD/FIELD."""
    arrays: dict[str, np.ndarray] = {}
    for number, fold in enumerate(folds):
        arrays |= {f"{number}/{name}": getattr(fold, name) for name in _FIELD_NAMES}
    storage.write_arrays(folder.file(_FOLDS_FILE), arrays)


def drop_from_folds(folder: TargetFolder, bags: np.ndarray) -> None:
    """Removes some cases from the stored results of a cross-validation, if there are any."""
    path = folder.file(_FOLDS_FILE)
    if storage.exists(path):
        storage.write_arrays(path, _without_bags(storage.read_arrays(path), bags))


def _without_bags(arrays: dict[str, np.ndarray], bags: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the arrays of all folds without these cases' rows."""
    kept = {}
    for name, array in arrays.items():
        fold, _, _ = name.partition("/")
        kept[name] = array[~np.isin(arrays[f"{fold}/bags"], bags)]
    return kept


def load_folds(folder: TargetFolder, records: Records) -> list[Results]:
    """Returns what `save_folds` wrote, with the groups that the records give those cases."""
    arrays = version_1.fold_results(storage.read_arrays(folder.file(_FOLDS_FILE)))
    arrays = _without_bags(arrays, np.array(records.revisions[-1].erased_positions))
    fold_count = sum(name.endswith("/bags") for name in arrays)
    folds = []
    for number in range(fold_count):
        arrays[f"{number}/bags"] = records.positions_now(arrays[f"{number}/bags"])
        arrays[f"{number}/groups"] = records.group_numbers[arrays[f"{number}/bags"]]
        folds.append(Results(**{name: arrays[f"{number}/{name}"] for name in _FIELD_NAMES}))
    return folds
