"""A table of paths: one row a photo, or one row a bag and one column a view."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

from tf_records.bag import ONLY_SUB_BAG, Photo, Source
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.manifests.columns import require_column
from tf_records.sources.manifests.label_cells import lookalike_warnings
from tf_records.sources.manifests.path_cells import PathCells
from tf_records.sources.names import listing, sub_bag_name
from tf_records.sources.options import SourceOptions
from tf_records.tables.table import Table

Listed = dict[str, list[Photo]]


def read_manifest(table: Table, options: SourceOptions, need_labels: bool) -> Source:
    collector = BagCollector(options, need_labels)
    if options.view_columns:
        views = {
            require_column(table, name, "Give --view_columns some of those."): sub_bag_name(name)
            for name in options.view_columns
        }
        cases = BagTable(table, options, need_labels, view_columns=views)
        listed = _one_column_a_view(cases, views, collector)
    else:
        cases = BagTable(table, options, need_labels, instance_roles=("sub_bag", "path"))
        listed = _one_row_a_photo(cases, collector)
    collector.join_cases()
    bags = [collector.bag(bag_id, photos) for bag_id, photos in listed.items()]
    # With columns to go on, a blank path is a case without photos and no mistake.
    bags = [
        replace(bag, photos=tuple(p for p in bag.photos if p.name)) if bag.columns else bag
        for bag in bags
    ]
    return collector.source(table.path, bags, "nested")


def read_cases_alone(table: Table, options: SourceOptions) -> Source:
    """A table with no paths, for a model that can answer from its columns."""
    collector = BagCollector(options, need_labels=False)
    ids = dict.fromkeys(
        bag_id for bag_id, _ in collector.read_rows(BagTable(table, options, False))
    )
    collector.join_cases()
    collector.warnings.append(
        f"{table.name} has no column of paths, so its cases are answered from their columns alone. "
        "To use photos too, give their folder as --source and this table as --cases."
    )
    return collector.source(table.path, map(collector.bag, ids), "nested")


def _one_row_a_photo(cases: BagTable, collector: BagCollector) -> Listed:
    paths, roles = PathCells(cases.table), cases.roles
    shared_name = cache(sub_bag_name)  # one string a view, not one a row
    listed: Listed = defaultdict(list)
    for bag_id, (number, cells) in collector.read_rows(cases):
        sub_bag = shared_name(cells[roles["sub_bag"]]) if "sub_bag" in roles else ONLY_SUB_BAG
        listed[bag_id] += paths.photos(sub_bag, cells[roles["path"]], cases.table.where(number))
    if "sub_bag" not in roles:
        collector.notes.append("There is no sub_bag column, so each case has one view.")
    views = dict.fromkeys(photo.sub_bag for photos in listed.values() for photo in photos)
    collector.warnings += lookalike_warnings("view", views)
    return listed


def _one_column_a_view(cases: BagTable, views: dict[int, str], collector: BagCollector) -> Listed:
    paths = PathCells(cases.table)
    listed: Listed = defaultdict(list)
    for bag_id, (number, cells) in collector.read_rows(cases):
        # A blank is a missing view. A row of blanks keeps one, to be rejected in plain sight.
        filled = [index for index in views if cells[index] not in ("", "[]")]
        for index in filled or [next(iter(views))]:
            listed[bag_id] += paths.photos(views[index], cells[index], cases.table.where(number))
    names = listing((cases.table.header[index] for index in views), most=len(views))
    collector.notes.append(f"Columns {names}: paths, one view each.")
    return listed
