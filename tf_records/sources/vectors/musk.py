"""UCI's MUSK layout: molecule, conformation, the features, and the label as `1.` or `0.`."""

from collections.abc import Iterator
from pathlib import Path

from tf_records.bag import ONLY_SUB_BAG
from tf_records.errors import InputError
from tf_records.sources.case_list import CaseList
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.plan import ReadPlan
from tf_records.sources.vectors.features import FeatureChecker, Instances, list_vectors
from tf_records.tables.table_files import open_table


def list_musk(path: Path, plan: ReadPlan) -> CaseList:
    table = open_table(path, column_names=(), encoding=plan.options.encoding)
    collector, checker = BagCollector(plan), FeatureChecker()
    collector.tables.append(table)
    collector.notes.append(
        f"{table.description}: the columns are case id, instance, features and label."
    )

    def instances() -> Iterator[tuple[str, Instances]]:
        for number, cells in table.rows_from_header():
            where = table.where(number)
            values = checker.parse(cells[2:-1], where)
            label = cells[-1].removesuffix(".0").removesuffix(".")
            if plan.wants_targets and label not in ("0", "1", ""):
                raise InputError(
                    f"{where}: the last value is {cells[-1]!r}, where a MUSK file has the label. "
                    "Write 1. or 0., or save other features as a .csv file with a header."
                )
            collector.add(cells[0], where, label=label)
            yield cells[0], (ONLY_SUB_BAG, values)

    return list_vectors(path, collector, instances())
