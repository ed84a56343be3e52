"""Reads a table of stored cases' ids, with no photos or features, as corrections to the records."""

from dataclasses import replace
from pathlib import Path

from tf_records.bag import Bag, Source
from tf_records.errors import InputError, listing
from tf_records.records import Records
from tf_records.sources.case_list import list_collected, map_bags
from tf_records.sources.class_names import with_class_names
from tf_records.sources.infer_schema import infer_schema
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.cases_table import (
    NoCaseMatchesError,
    match_stored_ids,
    open_cases,
)
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.manifests.columns import (
    find_role_columns,
    missing_target,
    open_source_table,
    table_of,
)
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.plan import ReadPlan
from tf_records.sources.read import read
from tf_records.sources.usable_flags import COLUMN_FLAGS, allow_only, file_flags
from tf_records.sources.vectors.feature_table import as_feature_table, is_headerless_features
from tf_records.tables.memory_table import MemoryTable
from tf_records.tables.table import column_key


def read_corrections(source: Path | MemoryTable, plan: ReadPlan, records: Records) -> Source | None:
    """Reads a table that corrects stored cases, or returns None if the source is not one.

    Such a table has ids, and no photos or features. Its cases come back with their ids spelt as the
    records spell them.
    """
    options = plan.options
    path = table_of(source)
    if not path or options.view_columns or options.path_column or options.cases:
        return None
    bag_table = _open_table_of_ids(path, plan, records)
    if not bag_table:
        return None
    _check_is_usable(bag_table, path, plan)

    collector = BagCollector(plan)
    ids = list(dict.fromkeys(bag_id for bag_id, _ in collector.read_rows(bag_table)))
    stored_ids = _match_all_ids(ids, plan, bag_table.table.name)
    bags = [Bag(bag_id) for bag_id in ids]
    case_list = list_collected(path.name, bags, collector, records.schema.method)
    collector.notes.append("It has no paths, so it corrects cases; a blank cell changes nothing.")
    corrections = read(case_list, infer_schema(case_list, plan), plan)
    renamed = map_bags(lambda bag: replace(bag, id=stored_ids[bag.id]), corrections.bags)
    return with_class_names(replace(corrections, bags=renamed), plan)


def _open_table_of_ids(
    path: Path | MemoryTable, plan: ReadPlan, records: Records
) -> BagTable | None:
    """Opens the table, unless it lists photos, holds features, or has no column of stored ids."""
    table = open_source_table(path, plan.options, plan.target_columns)
    roles = find_role_columns(table, plan.options)
    if "path" in roles or is_headerless_features(table):
        return None
    if "bag_id" not in roles:
        if plan.options.bag_id_column or LayoutHints(table, plan).lists_photos():
            return None
        # As in a table of --cases, the ids may be under any name.
        as_cases = replace(plan, options=replace(plan.options, cases=path, cases_sheet=table.sheet))
        try:
            return open_cases(as_cases, {bag_id: bag_id for bag_id in plan.stored_ids})
        except NoCaseMatchesError:
            return None
    # For records of vectors, columns of numbers are new instances if any is named like a stored
    # feature, or if the stored features have no names to tell by.
    if not records.holds_photos and as_feature_table(table, plan):
        feature_keys = set(map(column_key, records.schema.feature_names))
        if not feature_keys or feature_keys.intersection(map(column_key, table.header)):
            return None
    return BagTable(table, plan)


def _check_is_usable(bag_table: BagTable, path: Path | MemoryTable, plan: ReadPlan) -> None:
    """Refuses flags that corrections can't obey, and a table that has nothing to correct."""
    usable = (*COLUMN_FLAGS, *file_flags(Path(path)), "class_order")
    allow_only(plan, f"the corrections in {path}", *usable)
    if plan.options.boxes or plan.options.proposals:
        raise InputError(
            f"{bag_table.table.name} has no column of paths, so no region can be placed. List the "
            "photos too."
        )
    # A table with only ids and splits counts as having nothing to correct.
    has_facts = bag_table.roles_matching_options - {"bag_id", "split"}
    if not (has_facts or bag_table.found_targets or bag_table.input_columns):
        raise missing_target(bag_table.table, plan.target_columns[0], plan)


def _match_all_ids(ids: list[str], plan: ReadPlan, table_name: str) -> dict[str, str]:
    """Returns the records' id for each of the table's. Refuses one that is new or comes twice."""
    stored_ids = match_stored_ids(ids, plan, table_name)
    if unknown := [bag_id for bag_id in ids if bag_id not in stored_ids]:
        raise InputError(
            f"{table_name} has no column of paths, so it is read as corrections, but the records "
            f"have no case {listing(unknown)}. Correct the ids, or list new cases' photos."
        )
    if len(set(stored_ids.values())) < len(ids):
        raise InputError(
            f"{table_name} spells one case's id in two ways. Spell them as the records do."
        )
    return stored_ids
