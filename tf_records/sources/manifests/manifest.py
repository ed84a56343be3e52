"""Lists the cases of a table of paths: a row a photo, or a row a case with a column a view."""

from collections import defaultdict
from functools import cache

from tf_records.bag import ONLY_SUB_BAG, Bag, Photo
from tf_records.errors import listing
from tf_records.sources.case_list import CaseList, list_collected
from tf_records.sources.manifests.advice import lookalike_warnings
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.manifests.columns import INSTANCE_ROLES
from tf_records.sources.manifests.path_cells import PathCells
from tf_records.sources.names import sub_bag_name
from tf_records.sources.plan import ReadPlan
from tf_records.tables.table import Table, require_column


def list_manifest(table: Table, plan: ReadPlan) -> CaseList:
    """Lists a manifest's cases with their photos, in the order of their first rows."""
    collector = BagCollector(plan)
    if plan.options.view_columns:
        photos_by_id = _photos_in_view_columns(table, collector)
    else:
        photos_by_id = _photos_in_rows(table, collector)
    bags = [Bag(bag_id, photos=tuple(photos)) for bag_id, photos in photos_by_id.items()]
    return list_collected(table.path.name, bags, collector, "nested")


def list_cases_without_photos(table: Table, plan: ReadPlan) -> CaseList:
    """Lists the cases of a table with no paths, for a model that can answer from its columns."""
    collector = BagCollector(plan)
    ids = dict.fromkeys(bag_id for bag_id, _ in collector.read_rows(BagTable(table, plan)))
    case_list = list_collected(table.path.name, list(map(Bag, ids)), collector, "nested")
    collector.warnings.append(
        f"{table.name} has no column of paths, so its cases are answered from their columns alone. "
        "To use photos too, give their folder as --source and this table as --cases."
    )
    return case_list


def _photos_in_rows(table: Table, collector: BagCollector) -> dict[str, list[Photo]]:
    """Reads a table with a `path` column, and returns each case's photos."""
    bag_table = BagTable(table, collector.plan, instance_roles=INSTANCE_ROLES)
    path_column = bag_table.roles["path"]
    view_column = bag_table.roles.get("sub_bag")
    paths = PathCells(table)
    view_name = cache(sub_bag_name)  # So that the photos of a view share one string.
    photos_by_id: dict[str, list[Photo]] = defaultdict(list)
    for bag_id, row in collector.read_rows(bag_table):
        view = ONLY_SUB_BAG if view_column is None else view_name(row.cells[view_column])
        photos_by_id[bag_id] += paths.photos(view, row.cells[path_column], table.where(row.number))
    if view_column is None:
        collector.notes.append("There is no sub_bag column, so each case has one view.")
    views = dict.fromkeys(photo.sub_bag for photos in photos_by_id.values() for photo in photos)
    collector.warnings += lookalike_warnings("view", views)
    return photos_by_id


def _photos_in_view_columns(table: Table, collector: BagCollector) -> dict[str, list[Photo]]:
    """Reads a table with a column for each of --view_columns, and returns each case's photos."""
    views = {
        require_column(table, name, "Give --view_columns some of those."): sub_bag_name(name)
        for name in collector.plan.options.view_columns
    }
    bag_table = BagTable(table, collector.plan, view_columns=views)
    paths = PathCells(table)
    photos_by_id: dict[str, list[Photo]] = defaultdict(list)
    for bag_id, row in collector.read_rows(bag_table):
        where = table.where(row.number)
        # A blank cell is a missing view. If all are blank, the first is kept as a photo with a
        # blank path, so that the case is reported as rejected and does not silently vanish.
        filled = [index for index in views if row.cells[index] not in ("", "[]")]
        for index in filled or [next(iter(views))]:
            photos_by_id[bag_id] += paths.photos(views[index], row.cells[index], where)
    names = listing((table.header[index] for index in views), most=len(views))
    collector.notes.append(f"Columns {names}: paths, one view each.")
    return photos_by_id
