"""UCI's MUSK layout: molecule, conformation, the features, and the label as `1.` or `0.`."""

from collections.abc import Iterator
from pathlib import Path

from tf_records.bag import ONLY_SUB_BAG, Source
from tf_records.errors import InputError
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.options import SourceOptions
from tf_records.sources.vectors.features import FeatureChecker, Instances, feature_source
from tf_records.tables.table_files import open_table


def read_musk(path: Path, options: SourceOptions, need_labels: bool) -> Source:
    table = open_table(path, column_names=(), encoding=options.encoding)
    collector, checker = BagCollector(options, need_labels), FeatureChecker()
    collector.tables.append(table)
    collector.notes.append(
        f"{table.description}: the columns are case id, instance, features and label."
    )

    def instances() -> Iterator[tuple[str, Instances]]:
        for number, cells in table.rows_from_header():
            where = table.where(number)
            values = checker.parse(cells[2:-1], where)
            label = cells[-1].removesuffix(".0").removesuffix(".")
            if need_labels and label not in ("0", "1", ""):
                raise InputError(
                    f"{where}: the last value is {cells[-1]!r}, where a MUSK file has the label. "
                    "Write 1. or 0., or save other features as a .csv file with a header."
                )
            collector.add(cells[0], where, label=label)
            yield cells[0], (ONLY_SUB_BAG, values)

    return feature_source(path, collector, instances())
