"""Reads UCI's MUSK layout: molecule, conformation, the features, and the label as `1.` or `0.`."""

from pathlib import Path

from tf_records.errors import InputError
from tf_records.sources.case_list import CaseList
from tf_records.sources.plan import ReadPlan
from tf_records.sources.vectors.features import FeatureChecker, VectorCollector
from tf_records.tables.table_files import open_table


def list_musk(path: Path, plan: ReadPlan) -> CaseList:
    """Lists each molecule as a case, with its conformations, a row each, as the instances."""
    table = open_table(path, column_names=(), encoding=plan.options.encoding)
    collector = VectorCollector(plan)
    collector.tables.append(table)
    collector.notes.append(
        f"{table.description}: the columns are case id, instance, features and label."
    )
    checker = FeatureChecker()
    for row in table.rows_from_header():
        where = table.where(row.number)
        bag_id = row.cells[0]
        values = checker.parse(row.cells[2:-1], where)
        label_cell = row.cells[-1]
        label = label_cell.removesuffix(".0").removesuffix(".")
        if plan.wants_targets and label not in ("0", "1", ""):
            raise InputError(
                f"{where}: the last value is {label_cell!r}, where a MUSK file has the label. "
                "Write 1. or 0., or save other features as a .csv file with a header."
            )
        collector.add(bag_id, where, label=label)
        collector.add_instances(bag_id, values)
    return collector.list_cases(path)
