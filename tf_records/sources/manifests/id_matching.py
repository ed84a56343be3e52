"""Pairs the ids of a joined table with those of a source."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from tf_records.errors import InputError
from tf_records.sources.manifests.case_rows import composed
from tf_records.sources.manifests.path_cells import PHOTO_EXTENSION
from tf_records.sources.names import listing
from tf_records.tables.cells import as_shown, without_point_zero


def match_ids(cells: Collection[str], ours: Mapping[str, str], table_name: str) -> dict[str, str]:
    """The source's id for each of a table's ids that has one. `ours` maps ids to their cells.

    An id that is not there as typed may differ in how accents are stored, in its slashes, in a
    number's format, or by an extension on one side.
    """
    matches = {as_shown(cell): as_shown(cell) for cell in cells if as_shown(cell) in ours}
    whole: dict[str, set[str]] = defaultdict(set)
    bare: dict[str, set[str]] = defaultdict(set)
    for bag_id, cell in ours.items():
        for key in _keys(cell):
            whole[key].add(bag_id)
            bare[PHOTO_EXTENSION.sub("", key)].add(bag_id)
    taken = set(matches)
    for cell in cells:
        if as_shown(cell) in taken:
            continue
        keys = _keys(cell)
        stems = (PHOTO_EXTENSION.sub("", key) for key in keys)
        found = _found(whole, keys) or (_found(bare, keys) or _found(whole, stems)) - taken
        if len(found) > 1:
            raise InputError(
                f"{table_name}: the id {str(cell)!r} fits the cases {listing(sorted(found))}. "
                "Write it in full."
            )
        if found:
            matches[as_shown(cell)] = found.pop()
    return matches


def _keys(cell: str) -> set[str]:
    texts = (cell, as_shown(cell))
    return {without_point_zero(composed(text).replace("\\", "/")) for text in texts}


def _found(ids: Mapping[str, set[str]], keys: Iterable[str]) -> set[str]:
    return {bag_id for key in keys for bag_id in ids.get(key, ())}
