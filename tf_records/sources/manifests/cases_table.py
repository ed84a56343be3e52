"""Joins the table of --cases, which has a row a case, to a source's cases by their ids."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tf_records.bag import ANNOTATED_TARGET, LeftOut
from tf_records.errors import InputError, listing
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.manifests.columns import find_role_columns, missing_role, open_cases_table
from tf_records.sources.manifests.layout_hints import MIN_DISTINCT_SHARE_OF_IDS, LayoutHints
from tf_records.sources.manifests.path_cells import PHOTO_EXTENSION
from tf_records.sources.plan import ReadPlan
from tf_records.tables.cells import as_shown, compose_accents, without_point_zero
from tf_records.tables.table import Table


class NoCaseMatchesError(InputError):
    """The table has none of the source's ids. It may yet fit the source read in another way."""


def join_cases_table(collector: BagCollector) -> None:
    """Adds the rows of --cases, if any, to the collector's cases, and merges labels' spellings.

    Labels such as 1 and 1.0 can be merged only when every row is in, so this is called even without
    a table.
    """
    plan = collector.plan
    if plan.options.cases and (plan.wants_targets or plan.options.input_columns):
        _join_rows(collector)
    elif plan.options.cases:
        _join_groups_only(collector)
    collector.merge_label_spellings()


def open_cases(plan: ReadPlan, id_cells: Mapping[str, str]) -> BagTable:
    """Opens the table of --cases. `id_cells` maps the source's ids to their cells.

    If no column has the name for ids, the one that holds those ids is taken.
    """
    table = open_cases_table(plan.options, plan.target_columns)
    if "bag_id" in find_role_columns(table, plan.options):
        return BagTable(table, plan)
    id_column = _find_column_of_ids(table, id_cells)
    if id_column is None:
        hint = LayoutHints(table, plan).for_labels()
        raise NoCaseMatchesError(str(missing_role(table, "bag_id", plan.options, hint)))
    return BagTable(table, plan, id_column=id_column)


def _find_column_of_ids(table: Table, id_cells: Mapping[str, str]) -> int | None:
    """Returns the index of the column that holds the source's case ids, or None if in doubt.

    Of the columns whose cells seldom repeat, it is the one that matches the most ids. It must have
    no tie, and match over half of the source's cases or of the table's rows, whichever are fewer.
    """
    rows = [row.cells for row in table.rows()]
    match_counts = {}
    for index, name in enumerate(table.header):
        cells = [row[index] for row in rows if row[index]]
        if name and len(set(cells)) >= MIN_DISTINCT_SHARE_OF_IDS * len(cells):
            # A column with a cell that fits several cases is passed over.
            with suppress(InputError):
                match_counts[index] = len(match_ids(cells, id_cells, table.name))
    most = max(match_counts.values(), default=0)
    best = [index for index, count in match_counts.items() if count == most]
    return best[0] if len(best) == 1 and 2 * most > min(len(id_cells), len(rows)) else None


def _join_rows(collector: BagCollector) -> None:
    """Adds each row of --cases to the source's case with that id, and reports what is unmatched.

    A row that matches no case becomes a case without instances if the table has input columns.
    Otherwise it is left out. Raises NoCaseMatchesError if no row matches.
    """
    plan = collector.plan
    source_ids = collector.id_cells()
    bag_table = open_cases(plan, source_ids)
    table = bag_table.table
    collector.begin_table(bag_table)
    rows = list(bag_table.rows())
    id_cells = [bag_table.id_cell(row) for row in rows]
    matches = match_ids(id_cells, source_ids, table.name)
    if not matches:
        raise NoCaseMatchesError(
            f"{table.name}: none of its case ids ({listing(map(as_shown, id_cells), 3)}) is in the "
            f"source ({listing(source_ids, 3)}). Ids are compared as text, so spell them alike."
        )
    # The user gave the table this time. In an append, its other rows may correct stored cases.
    if plan.given.cases:
        other_cells = [cell for cell in id_cells if as_shown(cell) not in matches]
        stored = match_stored_ids(other_cells, plan, "The source")
        matches |= stored
        stored_ids = dict.fromkeys(stored.values())
        collector.without_instances += [case for case in stored_ids if case not in source_ids]
    else:
        # The table is a remembered one. Its other rows would undo any later corrections.
        rows = [row for row in rows if as_shown(bag_table.id_cell(row)) in matches]

    ids_without_case: dict[str, None] = {}  # An ordered set.
    for row in rows:
        typed_id = str(as_shown(bag_table.id_cell(row)))
        if typed_id in matches or not typed_id:  # The collector refuses a blank.
            collector.add_row(matches.get(typed_id, ""), bag_table, row)
            continue
        ids_without_case[typed_id] = None
        if bag_table.input_columns:
            collector.add_row(typed_id, bag_table, row)
        else:
            table.leave_out(row, "it matches no case of the source", name=typed_id)
    if bag_table.input_columns:
        collector.without_instances += ids_without_case
    matched_ids = set(matches.values())
    ids_without_row = [bag_id for bag_id in source_ids if bag_id not in matched_ids]
    _report_unmatched(collector, bag_table, ids_without_row, list(ids_without_case))


def _report_unmatched(
    collector: BagCollector,
    bag_table: BagTable,
    ids_without_row: Sequence[str],
    ids_without_case: Sequence[str],
) -> None:
    """Warns of the source's cases that have no row, and of the rows that have no case."""
    name = bag_table.table.name
    # If the table gives the first target's labels, a label is what those cases lack.
    has_labels = ANNOTATED_TARGET in bag_table.found_targets - bag_table.amount_columns.keys()
    lacking = "label" if has_labels else "row"
    reason = f"its case has no row in {name}"
    for bag_id in ids_without_row:
        collector.left_out.append(LeftOut(lacking, bag_id, collector.facts[bag_id].origin, reason))
    if ids_without_row:
        collector.warnings.append(f"Cases with no row in {name}: {listing(ids_without_row)}.")
    if ids_without_case and bag_table.input_columns:
        collector.warnings.append(
            f"Rows of {name} that match no case of the source, and are kept with their columns "
            f"alone: {listing(ids_without_case)}."
        )
    elif ids_without_case:
        collector.warnings.append(
            f"Rows of {name} that match no case: {listing(ids_without_case)}."
        )


def _join_groups_only(collector: BagCollector) -> None:
    """Takes only the groups from --cases, when predicting with a model that has no input columns.

    The table is checked as training would check it, and a warning says if none of it is used. Its
    cases need not be the source's: one set of options may serve both training and prediction.
    """
    training_plan = collector.plan.with_targets()
    name = Path(collector.plan.options.cases).name

    def report_unused(finding: str) -> None:
        collector.warnings.append(f"--cases: {name} {finding}.")
        collector.left_out.append(LeftOut("table", name, "--cases", "the model uses no column"))

    try:
        bag_table = open_cases(training_plan, collector.id_cells())
    except NoCaseMatchesError:
        report_unused("has no column of these cases' ids, and prediction uses none of it")
        return
    # A collector that is then thrown away checks the rows.
    rows = [row for _, row in BagCollector(training_plan).read_rows(bag_table)]
    if "group" not in bag_table.roles:
        report_unused("was checked, but prediction uses none of it")
        return
    table = bag_table.table
    matches = match_ids([bag_table.id_cell(row) for row in rows], collector.id_cells(), table.name)
    for row in rows:
        if bag_id := matches.get(as_shown(bag_table.id_cell(row))):
            collector.add(bag_id, table.where(row.number), group=bag_table.role_cell(row, "group"))
    collector.notes.append(f"Of {table.name}, prediction uses only the groups.")


def match_stored_ids(cells: Collection[str], plan: ReadPlan, table_name: str) -> dict[str, str]:
    """Maps each of these ids that the records have to the records' spelling of it.

    The result is empty unless the plan is for an append. `table_name` is for errors.
    """
    return match_ids(cells, {bag_id: bag_id for bag_id in plan.stored_ids}, table_name)


def match_ids(
    cells: Collection[str], id_cells: Mapping[str, str], table_name: str
) -> dict[str, str]:
    """Maps each of a table's id `cells`, as it is shown, to the source's id, if it has one.

    `id_cells` maps the source's ids to their cells. An id that is not there as typed may differ
    in how accents are stored, in its slashes, in a number's format, or by a photo's extension on
    one side. Raises an InputError if it then fits several cases.
    """
    matches = {shown: shown for shown in map(as_shown, cells) if shown in id_cells}
    exact = set(matches)
    inexact_cells = [cell for cell in cells if as_shown(cell) not in exact]
    if not inexact_cells:
        return matches
    ids_by_key: dict[str, set[str]] = defaultdict(set)
    ids_by_stem: dict[str, set[str]] = defaultdict(set)
    for bag_id, cell in id_cells.items():
        for key in _id_keys(cell):
            ids_by_key[key].add(bag_id)
            ids_by_stem[PHOTO_EXTENSION.sub("", key)].add(bag_id)

    for cell in inexact_cells:
        keys = _id_keys(cell)
        candidates = _look_up(ids_by_key, keys)
        if not candidates:
            stems = [PHOTO_EXTENSION.sub("", key) for key in keys]
            # A match that ignores an extension never takes a case that another row names exactly.
            candidates = (_look_up(ids_by_stem, keys) or _look_up(ids_by_key, stems)) - exact
        if len(candidates) > 1:
            raise InputError(
                f"{table_name}: the id {str(cell)!r} fits the cases {listing(sorted(candidates))}. "
                "Write it in full."
            )
        if candidates:
            matches[as_shown(cell)] = candidates.pop()
    return matches


def _id_keys(cell: str) -> set[str]:
    """Returns the keys that an id is loosely matched by: of its value, and of its shown text.

    In a workbook those may differ, as 8 and CLM-0008 do. A key has composed accents, forward
    slashes, and no final .0.
    """
    texts = (cell, as_shown(cell))
    return {without_point_zero(compose_accents(text).replace("\\", "/")) for text in texts}


def _look_up(ids_by_key: Mapping[str, set[str]], keys: Iterable[str]) -> set[str]:
    return {bag_id for key in keys for bag_id in ids_by_key.get(key, ())}
