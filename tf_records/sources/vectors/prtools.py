"""Reads a MATLAB file with a PRTools data set, whose `milbag` names each instance's bag."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_records import limits
from tf_records.errors import InputError
from tf_records.sources.case_list import CaseList
from tf_records.sources.plan import ReadPlan
from tf_records.sources.vectors.features import FeatureChecker, VectorCollector
from tf_records.user_files import parsing, reading

_DATA_SET_FIELDS = {"data", "nlab", "ident"}
_REMEDY = "Save one PRTools multi-instance data set in it, with MATLAB's `save -v7`."


class _Instance(NamedTuple):
    """One row of a data set. PRTools labels instances, and not bags."""

    bag_id: str
    label: str
    features: np.ndarray
    """[width] float64."""


def list_prtools(path: Path, plan: ReadPlan) -> CaseList:
    """Lists the bags of the file's data set. One positive instance makes its bag positive."""
    with parsing(path, "a PRTools data set", _REMEDY), reading(path, limits.MAX_TABLE_BYTES):
        instances = _read_instances(_load_data_set(path))
    positive_bags = {instance.bag_id for instance in instances if instance.label == "positive"}

    collector = VectorCollector(plan)
    collector.notes.append(f"{path.name}: a PRTools data set; `milbag` gives the case ids.")
    checker = FeatureChecker()
    for number, (bag_id, label, features) in enumerate(instances, start=1):
        where = f"{path.name}, instance {number}"
        collector.add(bag_id, where, label="positive" if bag_id in positive_bags else label)
        collector.add_instances(bag_id, checker.check(features[np.newaxis], where))
    return collector.list_cases(path)


def _load_data_set(path: Path) -> np.void:
    """Returns the file's one struct with a PRTools data set's fields. Refuses none, or several."""
    import scipy.io  # Imported here because a light install lacks it.

    data_sets = []
    for variable in scipy.io.loadmat(path).values():
        fields = variable.dtype.names if isinstance(variable, np.ndarray) else None
        if fields and _DATA_SET_FIELDS.issubset(fields):
            # SciPy loads a MATLAB struct as a 1 x 1 array.
            data_sets.append(variable[0, 0])
    if len(data_sets) != 1:
        raise InputError(f"{path} holds {len(data_sets)} PRTools data sets. {_REMEDY}")
    return data_sets[0]


def _read_instances(data_set: np.void) -> list[_Instance]:
    """Returns the data set's rows, each with its bag's id and its own label.

    The field `lablist` has the labels' names, and `nlab` has each row's position in it, from 1.
    """
    matrix = data_set["data"]
    if hasattr(matrix, "toarray"):  # It is sparse.
        matrix = matrix.toarray()
    features = np.asarray(matrix, np.float64)

    label_list = data_set["lablist"]
    if label_list.dtype == object:  # PRTools 4 and later keep several. The first is the default.
        label_list = label_list[0, 0]
    label_by_number = ["", *_as_texts(label_list)]  # Number 0 means unlabelled.
    label_numbers = data_set["nlab"][:, 0].astype(int)

    bag_ids = _as_texts(data_set["ident"][0, 0]["milbag"])
    labels = (label_by_number[number] for number in label_numbers)
    return [_Instance(*row) for row in zip(bag_ids, labels, features, strict=True)]


def _as_texts(matlab_array: np.ndarray) -> list[str]:
    """Returns MATLAB's numbers or space-padded strings as plain texts; 7.0 becomes `7`."""
    texts = []
    for value in matlab_array.ravel().tolist():
        if isinstance(value, float):
            texts.append(str(value).removesuffix(".0"))
        else:
            texts.append(str(value).strip())
    return texts
