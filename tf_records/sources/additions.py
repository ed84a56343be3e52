"""Reading a source that is to join records: with their columns, or as corrections to them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tf_records.bag import Bag, Source
from tf_records.errors import InputError
from tf_records.records import Description, Records
from tf_records.sources import read_source
from tf_records.sources.bag_table import BagTable
from tf_records.sources.collector import BagCollector
from tf_records.sources.columns import cases_file, find_role_columns, open_bag_table
from tf_records.sources.file_formats import TABLE_SUFFIXES
from tf_records.sources.lazy import LazyBags
from tf_records.sources.model_columns import with_model_columns
from tf_records.sources.names import listing
from tf_records.sources.options import SourceOptions
from tf_records.sources.usable_flags import COLUMN_OPTIONS, allow_only, file_options


def read_addition(source: str, options: SourceOptions, records: Records) -> Source:
    data, path = records.description, Path(source).expanduser()
    options = _with_the_target_of(data, options)
    if records.holds_photos and (corrections := _corrections(path, options, records)):
        return corrections
    given_kinds, options = options.column_kinds, with_model_columns(options, data.columns)
    # Each file shows its own decimal mark, and the review page's need not be the first file's.
    kinds = [
        kind if kind in given_kinds else kind.removesuffix("_point").removesuffix("_comma")
        for kind in options.column_kinds
    ]
    return read_source(source, replace(options, column_kinds=tuple(kinds)), views=data.sub_bags)


def _with_the_target_of(data: Description, options: SourceOptions) -> SourceOptions:
    if data.value_name and not (options.label_column or options.label_columns):
        return replace(options, value_column=options.value_column or data.value_name)
    if data.task == "ordered":
        return replace(options, class_order=options.class_order or tuple(data.classes))
    if options.class_order:
        raise InputError("--class_order can't order records whose classes are not. Leave it out.")
    return options


def _corrections(path: Path, options: SourceOptions, records: Records) -> Source | None:
    """From a table of ids and targets without photos. The cases keep all else that they had."""
    is_table = path.is_file() and path.suffix.lower() in TABLE_SUFFIXES
    if not is_table or options.view_columns or options.path_column or cases_file(options):
        return None
    table = open_bag_table(path, options)
    roles = find_role_columns(table, options)
    if "path" in roles or "bag_id" not in roles:
        return None
    usable = (*COLUMN_OPTIONS, *file_options(path), "class_order")
    allow_only(options, f"the corrections in {path}", *usable)
    if options.boxes or options.proposals or options.input_columns:
        raise InputError(
            f"{table.name} has no column of paths, so it corrects targets alone. To change "
            "anything else, list the cases' photos too."
        )
    collector = BagCollector(options, need_labels=True)
    rows = collector.read_rows(BagTable(table, options, need_labels=True))
    ids = list(dict.fromkeys(bag_id for bag_id, _ in rows))
    collector.join_cases()
    positions = {entry.id: position for position, entry in enumerate(records.entries)}
    if unknown := [bag_id for bag_id in ids if bag_id not in positions]:
        raise InputError(
            f"{table.name} has no column of paths, so it is read as corrections, but the records "
            f"have no case {listing(unknown)}. Correct the ids, or list new cases' photos."
        )
    stated = collector.source(path, map(collector.bag, ids), records.description.method)
    known = [bag for bag in stated.bags if bag.labels is not None or bag.value is not None]

    def bags() -> Iterator[Bag]:
        for new in known:
            stored, entry = records.read(positions[new.id]), records.entries[positions[new.id]]
            photos = [
                replace(photo, boxes=tuple(b for b in photo.boxes if b.label in (new.labels or ())))
                if photo.boxes
                else photo
                for photo in stored.photos
            ]
            yield replace(
                new,
                photos=tuple(photos),
                captions=new.captions or stored.captions,
                columns=entry.columns,
                metadata={**entry.metadata, **new.metadata},
            )

    note = f"It has no paths, so it corrects {len(known):,} cases; a blank target changes nothing."
    return replace(stated, bags=LazyBags(bags, len(known)), notes=(*stated.notes, note))
