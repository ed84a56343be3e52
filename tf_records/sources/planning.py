"""Makes the `ReadPlan` for training or for prediction. Flags that conflict are refused here."""

from dataclasses import replace

from tf_records.errors import InputError
from tf_records.schema import Schema
from tf_records.sources.column_flags import with_stated_kinds, with_stored_inputs
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import ReadPlan, TargetColumn, usual_label_column
from tf_records.sources.remembered_flags import applicable_flags
from tf_records.sources.target_flags import targets_in_options, with_class_flags
from tf_records.tables.memory_table import MemoryTable, expand_path
from tf_records.tables.table import column_key


def plan_training(source: str | MemoryTable, given: SourceOptions) -> ReadPlan:
    """Returns the plan for a first source, whose schema is still to be inferred."""
    target_columns = _target_columns(source, given)
    # The method is a stand-in: `infer_schema` chooses it, once the source's format is known.
    schema = Schema(tuple(column.spec for column in target_columns), method="nested")
    return with_stated_kinds(ReadPlan(given, given, schema, target_columns))


def plan_prediction(source: str | MemoryTable, given: SourceOptions, schema: Schema) -> ReadPlan:
    """Returns the plan to read new cases as a model's records were read, but without targets."""
    options = _with_remembered_flags(source, given, schema)
    target_columns = _target_columns(source, options)
    options = with_stored_inputs(options, schema.columns)
    if options.boxes:
        raise InputError("--boxes are for training alone: a model needs none. Leave them out.")
    # Prediction reads no dates. Listed in `role_columns`, their column is not taken for a feature.
    date_columns = (schema.dates.name,) if schema.dates else ()
    without_targets = replace(
        schema, targets=(), dates=None, role_columns=(*schema.role_columns, *date_columns)
    )
    plan = with_stated_kinds(ReadPlan(options, given, without_targets, target_columns))

    # --column_kinds may give this table another decimal mark, or order of day and month, than the
    # training table had. That is a column's `convention`.
    columns = []
    for column in schema.columns:
        stated = plan.stated_kinds.get(column_key(column.name))
        if stated and stated.convention is not None:
            column = column.with_convention(stated.convention)
        columns.append(column)
    return replace(plan, schema=replace(plan.schema, columns=tuple(columns)))


def _target_columns(source: str | MemoryTable, options: SourceOptions) -> tuple[TargetColumn, ...]:
    """Returns the targets that the flags name, or else the usual one, with their classes."""
    columns = with_class_flags(
        targets_in_options(source, options) or [usual_label_column()], options
    )
    if options.several_labels and not options.class_names:
        raise InputError("--several_labels is for --class_names. Give them, or leave it out.")
    return columns


def _with_remembered_flags(
    source: str | MemoryTable, given: SourceOptions, schema: Schema
) -> SourceOptions:
    """Fills the options that the user did not give with those that the model's records had.

    Only those that fit this source are taken.
    """
    options = replace(given, **applicable_flags(expand_path(source), given, schema.table_formats))
    # Name the targets' columns, so that a table of features which has them does not read them as
    # features.
    labels = [target.name for target in schema.targets if target.name and not target.amount]
    amounts = [target.amount.name for target in schema.targets if target.amount]
    if labels and not (options.label_column or options.label_columns):
        options = replace(options, label_column=labels)
    if amounts and not options.value_column:
        options = replace(options, value_column=amounts)
    return replace(options, group_column=options.group_column or schema.group_column)
