"""A MATLAB file with a PRTools data set whose `milbag` identifier names each instance's bag."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_records import limits
from tf_records.bag import ONLY_SUB_BAG
from tf_records.errors import InputError
from tf_records.sources.case_list import CaseList
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.plan import ReadPlan
from tf_records.sources.vectors.features import FeatureChecker, Instances, list_vectors
from tf_records.user_files import parsing, reading


def list_prtools(path: Path, plan: ReadPlan) -> CaseList:
    remedy = "Save one PRTools multi-instance data set in it, with MATLAB's `save -v7`."
    with parsing(path, "a PRTools data set", remedy), reading(path, limits.MAX_TABLE_BYTES):
        rows = _instance_rows(_only_data_set(path, remedy))
    collector, checker = BagCollector(plan), FeatureChecker()
    collector.notes.append(f"{path.name}: a PRTools data set; `milbag` gives the case ids.")
    # By the multi-instance rule, one positive instance makes its bag positive.
    positive_bags = {bag_id for bag_id, label, _ in rows if label == "positive"}

    def instances() -> Iterator[tuple[str, Instances]]:
        for number, (bag_id, label, values) in enumerate(rows, start=1):
            where = f"{path.name}, instance {number}"
            collector.add(bag_id, where, label="positive" if bag_id in positive_bags else label)
            yield bag_id, (ONLY_SUB_BAG, checker.check(values[np.newaxis], where))

    return list_vectors(path, collector, instances())


def _only_data_set(path: Path, remedy: str) -> np.void:
    import scipy.io  # Here, since a light install lacks it.

    data_sets = [
        value[0, 0]
        for value in scipy.io.loadmat(path).values()
        if isinstance(value, np.ndarray)
        and {"data", "nlab", "ident"} <= {*(value.dtype.names or ())}
    ]
    if len(data_sets) != 1:
        raise InputError(f"{path} holds {len(data_sets)} PRTools data sets. {remedy}")
    return data_sets[0]


def _instance_rows(data_set: np.void) -> list[tuple[str, str, np.ndarray]]:
    """Each instance's bag id, label and features."""
    data = data_set["data"]
    features = np.asarray(data.toarray() if hasattr(data, "toarray") else data, np.float64)
    names = data_set["lablist"]
    if names.dtype == object:  # PRTools 4 and later keep several lists; the first is the default
        names = names[0, 0]
    labels = ["", *_texts(names)]  # label number 0 means unlabelled
    numbers = data_set["nlab"][:, 0].astype(int)
    bag_ids = _texts(data_set["ident"][0, 0]["milbag"])
    return list(zip(bag_ids, (labels[number] for number in numbers), features, strict=True))


def _texts(matlab_array: Any) -> list[str]:
    """Numbers or space-padded strings, as text."""
    return [
        str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()
        for value in matlab_array.ravel().tolist()
    ]
