"""Reads a source that is to join records: with their stored schema, or as corrections to them."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tf_records.bag import ANNOTATED_TARGET, Source, labels_in
from tf_records.errors import InputError, listing
from tf_records.records import Records
from tf_records.schema import Column, Schema, TargetSpec
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.column_flags import with_stated_kinds, with_stored_inputs
from tf_records.sources.corrections import read_corrections
from tf_records.sources.manifests.cases_table import NoCaseMatchesError
from tf_records.sources.manifests.columns import table_of
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import USUAL_LABEL_COLUMN, ReadPlan, TargetColumn
from tf_records.sources.reader import read_planned
from tf_records.sources.remembered_flags import Flags, applicable_flags
from tf_records.sources.target_flags import TICKED_LABELS, targets_in_options, with_class_flags
from tf_records.tables.memory_table import MemoryTable, expand_path
from tf_records.tables.parse_values import canonical_number
from tf_records.tables.table import column_key


def read_addition(source: str | MemoryTable, given: SourceOptions, records: Records) -> Source:
    """Reads a source to append, with the options that the records remember from earlier sources.

    The options that the user has `given` win over remembered ones. If the table of --cases matches
    no case, it tries again without a remembered --cases, and then without a remembered
    --folder_layout.
    """
    earlier_flags = _earlier_flags(records)
    remembered = applicable_flags(expand_path(source), given, earlier_flags)
    while True:
        try:
            addition = _read_with_flags(source, given, remembered, records)
            break
        except NoCaseMatchesError:
            # The remembered table may lack these cases. And the remembered layout may be wrong for
            # this folder, whose levels can be as many and yet mean something else.
            suspect_flags = [name for name in ("cases", "folder_layout") if name in remembered]
            if not suspect_flags:
                raise
            del remembered[suspect_flags[0]]

    options = replace(given, **remembered)
    path = Path(expand_path(source))
    targets_came_from_a_table = any("cases" in flags for flags in earlier_flags)
    # Without any of these, the reader has only guessed that the folders are classes.
    is_described = table_of(path) or options.cases or options.folder_layout or options.class_names
    if targets_came_from_a_table and path.is_dir() and not is_described:
        _check_folders_are_classes(addition, records.schema.targets[ANNOTATED_TARGET])
    return addition


def _earlier_flags(records: Records) -> list[Flags]:
    """Returns the flags of each of the records' sources, the latest first."""
    earlier = [dict(revision.info.source_flags) for revision in reversed(records.revisions)]
    # With several targets, the schema names each one's column, so these options are not needed.
    if len(records.schema.targets) > 1:
        for flags in earlier:
            flags.pop("label_column", None)
            flags.pop("value_column", None)
    return earlier


def _check_folders_are_classes(addition: Source, target: TargetSpec) -> None:
    """Refuses folders that were read as classes, if none of them is a class of the records.

    The records' targets came from a table, so such folders are more likely cases whose table was
    forgotten. Their names would be stored as labels.
    """
    labels = {label for bag in addition.bags for label in labels_in(bag.targets[ANNOTATED_TARGET])}
    if not matching_classes(labels, target.classes):
        raise InputError(
            f"{addition.name}: the folders {listing(sorted(labels), 3)} are no classes of the "
            "records, whose targets came from a table. Give this source's table as --cases; or, if "
            "they are new classes, say so with --folder_layout."
        )


def _read_with_flags(
    source: str | MemoryTable, given: SourceOptions, remembered: Flags, records: Records
) -> Source:
    """Reads the source as corrections if it is a table of stored ids, or else as any source.

    The `remembered` options apply beside the `given` ones. The user did not type them this time, so
    they are listed in a note, or at the end of an error.
    """
    plan = _plan_append(source, given, replace(given, **remembered), records)
    reminders = [_reminder(remembered)] if remembered else []
    try:
        corrections = read_corrections(expand_path(source), plan, records)
        addition = corrections or read_planned(source, plan)
    except InputError as error:
        # The error keeps its type, since `read_addition` catches NoCaseMatchesError.
        raise type(error)(" ".join([str(error), *reminders])) from error
    return replace(addition, notes=(*reminders, *addition.notes))


def _reminder(remembered: Flags) -> str:
    """Returns a sentence that gives the remembered flags as they would be typed."""
    words = []
    for name, value in remembered.items():
        text = ",".join(value) if isinstance(value, tuple) else str(value)
        words.append(f"--{name}={shlex.quote(text)}")
    return f"The records remember {' '.join(words)}; a flag given now wins."


def _plan_append(
    source: str | MemoryTable, given: SourceOptions, options: SourceOptions, records: Records
) -> ReadPlan:
    """Returns the plan to read a source with the records' schema.

    `given` has the user's options alone, and `options` has those and the remembered ones.
    """
    stored = records.schema
    target_columns = _target_columns(source, given, options, records)
    inputs = _wanted_inputs(stored.columns, given)
    dates = stored.dates
    if dates and options.date_column:
        dates = replace(dates, name=options.date_column)
    targets = tuple(column.spec for column in target_columns)
    schema = Schema(targets, stored.method, sub_bags=stored.sub_bags, columns=inputs, dates=dates)

    # A remembered --keep_placeholders may name a column that is not read this time.
    amounts = [column.spec.amount for column in target_columns if column.is_stored]
    keys = {column_key(column.name) for column in (*inputs, *amounts, dates) if column}
    kept = tuple(name for name in options.keep_placeholders if column_key(name) in keys)
    options = replace(options, keep_placeholders=given.keep_placeholders or kept)
    plan = ReadPlan(
        with_stored_inputs(options, inputs),
        given,
        schema,
        target_columns,
        stored_ids=frozenset(records.positions),
        stored_values=_stored_values(records, schema),
    )
    return with_stated_kinds(plan)


def _wanted_inputs(stored: Sequence[Column], given: SourceOptions) -> tuple[Column, ...]:
    """Returns the records' input columns, or those of them that --input_columns names."""
    keys = set(map(column_key, given.input_columns))
    if not keys:
        return tuple(stored)
    inputs = tuple(column for column in stored if column_key(column.name) in keys)
    if len(inputs) < len(keys):
        raise InputError(
            f"--input_columns names {listing(given.input_columns, 20)}, but the records have "
            f"{listing((column.name for column in stored), 20) or 'none'}. Leave the flag out."
        )
    return inputs


def _stored_values(records: Records, schema: Schema) -> dict[str, dict[str, str]]:
    """Returns the stored cases' inputs, amounts and dates, by column key and then by case id.

    The keys are those of the columns' names in `schema`, which may be what the new source calls
    them. Inferring a column's format takes these values into account.
    """
    values: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in records.entries:
        for name, cell in entry.columns.items():
            values[column_key(name)][entry.id] = cell
        # The schema may have new targets after the stored ones.
        for target, value in zip(schema.targets, entry.targets, strict=False):
            if target.amount and isinstance(value, int | float):
                values[column_key(target.amount.name)][entry.id] = canonical_number(value)
        if schema.dates and entry.date:
            values[column_key(schema.dates.name)][entry.id] = entry.date
    return dict(values)


def _target_columns(
    source: str | MemoryTable, given: SourceOptions, options: SourceOptions, records: Records
) -> tuple[TargetColumn, ...]:
    """Returns the columns of the records' targets, in their order, and then of any new targets.

    If the records have one target, and the options name at most one column, which is of the same
    kind (labels or amounts), that column is the target whatever it is called. Otherwise columns are
    matched to targets by name, and one that the records lack is a new target.
    """
    stored = records.schema.targets
    flagged = targets_in_options(source, options)
    flagged_are_amounts = [column.is_amount for column in flagged]
    if len(stored) == 1 and flagged_are_amounts in ([], [stored[0].amount is not None]):
        name = flagged[0].name if flagged else stored[0].amount_name
        columns = [_stored_column(stored[0], name)]
    else:
        columns = [
            _stored_column(target, target.name or _name_of_only_target(records))
            for target in stored
        ]
        columns += _new_targets(flagged, columns)

    # The first target's column is required if the source has new cases. If the user's own options
    # speak of it, it is required even if the source has only stored cases.
    first_flag = given.value_column if columns[0].is_amount else given.label_column
    is_asked_for = first_flag == columns[0].name or given.label_columns or given.class_order
    columns[0] = replace(columns[0], required="always" if is_asked_for else "for_new_cases")
    completed = with_class_flags(columns, options)
    for column, target in zip(completed, stored, strict=False):
        if column.spec.declared_classes and target.task != "ordered":
            raise InputError(
                "--class_order can't order records whose classes are not. Leave it out."
            )
    return completed


def _stored_column(stored: TargetSpec, name: str) -> TargetColumn:
    """Returns where to read a target that the records have: in the column called `name`.

    A blank `name` means the column `label`. The column is not required, since an append may leave a
    stored target as it is.
    """
    if stored.amount:
        target = TargetSpec(name, "amount", amount=replace(stored.amount, name=name))
    else:
        order = stored.classes if stored.task == "ordered" else ()
        target = TargetSpec(name, stored.task, declared_classes=order)
    return TargetColumn(
        name or USUAL_LABEL_COLUMN, target, is_named=bool(name), is_stored=True, required="never"
    )


def _new_targets(
    flagged: Sequence[TargetColumn], stored: Sequence[TargetColumn]
) -> list[TargetColumn]:
    """Returns the targets that the options name (`flagged`) and the records lack.

    Refuses one that the records have as labels and the options give as amounts, or the reverse.
    """
    stored_by_key = {column_key(column.name): column for column in stored}
    new = []
    for column in flagged:
        stored_column = stored_by_key.get(column_key(column.name))
        if stored_column is None:
            new.append(column)
        elif stored_column.is_amount != column.is_amount:
            raise InputError(
                f"The source and the records differ in the target {column.name!r}: one has "
                "amounts, the other labels. Correct the flag."
            )
    return new


def _name_of_only_target(records: Records) -> str:
    """Returns a name for the records' only target, for when an append adds others beside it.

    A lone target is stored with a blank name. It takes the name of the column that held it, which
    for labels is the one in the records' first source.
    """
    flags = records.revisions[0].info.source_flags
    usual = TICKED_LABELS if "label_columns" in flags else USUAL_LABEL_COLUMN
    return records.schema.target.amount_name or flags.get("label_column", usual)
