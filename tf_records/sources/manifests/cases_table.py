"""The table with a row a case that --cases joins to a source."""

from collections.abc import Mapping
from contextlib import suppress

from tf_records.errors import InputError
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.columns import find_role_columns, missing_role, open_cases_table
from tf_records.sources.manifests.id_matching import match_ids
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.options import SourceOptions
from tf_records.tables.table import Table


class NoCaseMatchesError(InputError):
    """The table may yet fit the source read in another way."""


def open_cases(options: SourceOptions, ids: Mapping[str, str], need_labels: bool) -> BagTable:
    """`ids` maps the source's ids to their cells. They tell an id column by any name."""
    table = open_cases_table(options)
    id_column = None
    if "bag_id" not in find_role_columns(table, options):
        id_column = _column_of_ids(table, ids)
        if id_column is None:
            hint = LayoutHints(table, options).for_labels()
            raise NoCaseMatchesError(str(missing_role(table, "bag_id", options, hint)))
    return BagTable(table, options, need_labels, id_column=id_column)


def _column_of_ids(table: Table, ids: Mapping[str, str]) -> int | None:
    """The one column that names the most cases, among those whose cells seldom repeat."""
    rows = [cells for _, cells in table.rows()]
    matched = {}
    for index, name in enumerate(table.header):
        cells = [row[index] for row in rows if row[index]]
        if name and len(set(cells)) >= 0.9 * len(cells):
            with suppress(InputError):
                matched[index] = len(match_ids(cells, ids, table.name))
    most = max(matched.values(), default=0)
    best = [index for index, count in matched.items() if count == most]
    return best[0] if len(best) == 1 and 2 * most > min(len(ids), len(rows)) else None
