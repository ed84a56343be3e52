"""Reading a source that is to join records: as their own were read, or as corrections to them."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tf_records.bag import Column, Source
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.schema import Description
from tf_records.sources import read_source
from tf_records.sources.class_names import with_class_names
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.cases_table import NoCaseMatchesError, open_cases
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.manifests.columns import find_role_columns, missing_role, open_bag_table
from tf_records.sources.manifests.id_matching import match_ids
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.manifests.model_columns import with_model_columns
from tf_records.sources.names import listing
from tf_records.sources.options import ReadingOptions, SourceOptions, TargetColumn
from tf_records.sources.remembered_flags import Flags, fitting_flags, own_table
from tf_records.sources.target_flags import TICKED_LABELS, listed_targets, with_targets
from tf_records.sources.usable_flags import COLUMN_OPTIONS, allow_only, file_options
from tf_records.sources.vectors.feature_table import feature_cases, is_headerless_features
from tf_records.tables.conventions import canonical_number
from tf_records.tables.memory_table import MemoryTable, located
from tf_records.tables.table import column_key

_TARGETS = ("label_column", "value_column")


def read_addition(source: str | MemoryTable, given: SourceOptions, records: Records) -> Source:
    path = Path(located(source))
    earlier = [stage.source_flags for stage in (records.description, *reversed(records.earlier))]
    if records.description.further_targets:  # The description knows their columns.
        earlier = [{n: own for n, own in flags.items() if n not in _TARGETS} for flags in earlier]
    flags = fitting_flags(located(source), given, earlier)
    while True:
        try:
            read = _read(source, given, flags, records)
            break
        except NoCaseMatchesError:
            # The earlier table may lack these cases, and folders as deep may mean something else.
            doubtful = [name for name in ("cases", "folder_layout") if name in flags]
            if not doubtful:
                raise
            del flags[doubtful[0]]
    options = replace(given, **flags)
    had_table = any("cases" in own for own in earlier)
    is_bare = path.is_dir() and not (own_table(path) or options.cases or options.folder_layout)
    if had_table and is_bare and not options.class_names:
        _check_folders_are_classes(read, records.description)
    return read


def _check_folders_are_classes(read: Source, data: Description) -> None:
    labels = sorted({label for bag in read.bags for label in bag.labels or ()})
    if not matching_classes(labels, data.classes):
        raise InputError(
            f"{read.name}: the folders {listing(labels, 3)} are no classes of the records, whose "
            "targets came from a table. Give this source's table as --cases; or, if they are new "
            "classes, say so with --folder_layout."
        )


def _read(
    source: str | MemoryTable, given: SourceOptions, flags: Flags, records: Records
) -> Source:
    options = _as_the_records_were_read(
        _with_the_targets_of(records, replace(given, **flags), source), given, records
    )
    try:
        read = _corrections(located(source), options, records) or read_source(
            source, options, views=records.description.sub_bags
        )
    except InputError as error:
        raise type(error)(" ".join([str(error), *_remembered(flags)])) from error
    return replace(read, notes=(*_remembered(flags), *read.notes))


def _remembered(flags: Flags) -> list[str]:
    words = [
        f"--{name}={shlex.quote(','.join(own) if isinstance(own, tuple) else str(own))}"
        for name, own in flags.items()
    ]
    return [f"The records remember {' '.join(words)}; a flag given now wins."] * bool(words)


def _as_the_records_were_read(
    options: ReadingOptions, given: SourceOptions, records: Records
) -> ReadingOptions:
    data = records.description
    named = set(map(column_key, given.input_columns))
    columns = [own for own in data.columns if column_key(own.name) in named or not named]
    if len(columns) < len(named):
        raise InputError(
            f"--input_columns names {listing(given.input_columns, 20)}, but the records have "
            f"{listing((own.name for own in data.columns), 20) or 'none'}. Leave the flag out."
        )
    amount = data.amount and replace(data.amount, name=options.value_column or data.value_name)
    dates = data.dates and replace(data.dates, name=options.date_column or data.dates.name)
    amounts = [own.amount for own in data.further_targets]
    read = {column_key(own.name) for own in (*columns, amount, dates, *amounts) if own}
    kept = tuple(name for name in options.keep_placeholders if column_key(name) in read)
    options = replace(options, keep_placeholders=given.keep_placeholders or kept)
    reading = with_model_columns(options, columns, amount, dates, *amounts)
    implied = tuple(name for name in vars(given) if getattr(reading, name) != getattr(given, name))
    stored_cells = _stored_cells(records, amount, dates)
    return replace(reading, implied=implied, stored_cells=stored_cells)


def _stored_cells(
    records: Records, amount: Column | None, dates: Column | None
) -> dict[str, dict[str, str]]:
    """Returns the records' inputs, amounts and dates, by the column's key and the case."""
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in records.entries:
        known = {**entry.columns}
        if amount and entry.value is not None:
            known[amount.name] = canonical_number(entry.value)
        if dates and entry.date:
            known[dates.name] = entry.date
        for target, answer in entry.further.items():
            if not isinstance(answer, Sequence):
                known[target] = canonical_number(answer)
        for name, cell in known.items():
            cells[column_key(name)][entry.id] = cell
    return dict(cells)


def _with_the_targets_of(
    records: Records, options: SourceOptions, source: str | MemoryTable
) -> ReadingOptions:
    """One column of the records' own kind is their one target, whatever it is called here.
    Other columns are targets by name, and new ones if the records lack them."""
    data, listed = records.description, listed_targets(options, source)
    reading = replace(ReadingOptions.of(options), stored_ids=frozenset(records.positions))
    stored = [
        TargetColumn(
            own.target_name, bool(own.amount), False, tuple(own.classes) * (own.task == "ordered")
        )
        for own in data.questions
    ]
    is_alone = not data.further_targets and [own.is_amount for own in listed] in (
        [],
        [bool(data.amount)],
    )
    if is_alone:
        stored[0] = stored[0]._replace(name=listed[0].name if listed else data.value_name)
    else:
        stored[0] = stored[0]._replace(name=data.target_name or _first_name(records))
        known = {column_key(own.name): own.is_amount for own in stored}
        for own in listed:
            if column_key(own.name) not in known:
                stored.append(own)
            elif known[column_key(own.name)] != own.is_amount:
                raise InputError(
                    f"The source and the records differ in the target {own.name!r}: one has "
                    "amounts, the other labels. Correct the flag."
                )
    reading = with_targets(reading, stored, not is_alone)
    orders = [reading.class_order, *(own.order for own in reading.further)]
    if any(
        now and not own.order
        for now, own in zip(orders, stored[: len(data.questions)], strict=False)
    ):
        raise InputError("--class_order can't order records whose classes are not. Leave it out.")
    return reading


def _first_name(records: Records) -> str:
    flags = (*records.earlier, records.description)[0].source_flags
    usual = TICKED_LABELS if "label_columns" in flags else "label"
    return records.description.value_name or flags.get("label_column", usual)


def _corrections(
    source: Path | MemoryTable, options: ReadingOptions, records: Records
) -> Source | None:
    """From a table of ids that lists no photos and holds no features."""
    path = own_table(source)
    if not path or options.view_columns or options.path_column or options.cases:
        return None
    cases = _table_of_ids(path, options, records)
    if not cases:
        return None
    name, usable = cases.table.name, (*COLUMN_OPTIONS, *file_options(Path(path)), "class_order")
    allow_only(options, f"the corrections in {path}", *usable)
    if options.boxes or options.proposals:
        raise InputError(
            f"{name} has no column of paths, so no region can be placed. List the photos too."
        )
    if not (cases.found_roles - {"bag_id", "split"} or cases.inputs or cases.further):
        raise missing_role(cases.table, "value" if options.value_column else "label", options)
    collector = BagCollector(options, need_labels=True)
    ids = list(dict.fromkeys(bag_id for bag_id, _ in collector.read_rows(cases)))
    known = match_ids(ids, {own: own for own in options.stored_ids}, name)
    if unknown := [bag_id for bag_id in ids if bag_id not in known]:
        raise InputError(
            f"{name} has no column of paths, so it is read as corrections, but the records "
            f"have no case {listing(unknown)}. Correct the ids, or list new cases' photos."
        )
    if len(set(known.values())) < len(ids):
        raise InputError(f"{name} spells one case's id in two ways. Spell them as the records do.")
    collector.join_cases()
    collector.notes.append("It has no paths, so it corrects cases; a blank cell changes nothing.")
    bags = [replace(collector.bag(bag_id), id=known[bag_id]) for bag_id in ids]
    return with_class_names(collector.source(Path(path), bags, records.description.method), options)


def _table_of_ids(
    path: Path | MemoryTable, options: ReadingOptions, records: Records
) -> BagTable | None:
    table = open_bag_table(path, options)
    roles = find_role_columns(table, options)
    if "path" in roles or is_headerless_features(table):
        return None
    if "bag_id" not in roles:
        if options.bag_id_column or LayoutHints(table, options).lists_photos():
            return None
        as_cases = replace(options, cases=path, cases_sheet=table.sheet)
        try:
            return open_cases(as_cases, {own: own for own in options.stored_ids}, need_labels=True)
        except NoCaseMatchesError:
            return None
    if not records.holds_photos and feature_cases(table, options, need_labels=True):
        features = set(map(column_key, records.description.feature_names))
        if not features or features.intersection(map(column_key, table.header)):
            return None
    return BagTable(table, options, need_labels=True)
