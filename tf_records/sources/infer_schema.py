"""Infers a source's `Schema` from its listed cases: each target's task and each column's format.

An append starts from the stored schema, and settles only what that leaves open. Prediction infers
nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tf_records.bag import ANNOTATED_TARGET
from tf_records.errors import InputError, listing
from tf_records.schema import Column, Schema, TargetSpec
from tf_records.sources.case_list import CaseList
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.manifests.collector import BagCollector, Statement
from tf_records.sources.names import label_key, label_spelling
from tf_records.sources.plan import ReadPlan
from tf_records.tables import infer_schema as table_schema
from tf_records.tables.read import ColumnCells
from tf_records.tables.table import column_key


class _InferredColumns(NamedTuple):
    """The columns whose cells have a format, by their use."""

    inputs: tuple[Column, ...]
    amounts: dict[int, Column]
    """By the position of their target."""
    dates: Column | None


def infer_schema(case_list: CaseList, plan: ReadPlan) -> Schema:
    """Returns the schema to read these cases with. It has the plan's targets, in order."""
    collector = case_list.collector
    columns = _infer_columns(collector, plan)
    targets = []
    for position, target in enumerate(plan.schema.targets):
        if position == ANNOTATED_TARGET and case_list.annotated_target:
            targets.append(replace(case_list.annotated_target, name=target.name))
        elif target.amount:
            targets.append(replace(target, amount=columns.amounts.get(position, target.amount)))
        else:
            targets.append(_infer_label_target(target, collector, position))
    # MIML scores each instance for each class, so it can't predict an amount.
    method = "nested" if targets[0].amount else case_list.method
    return Schema(tuple(targets), method, columns=columns.inputs, dates=columns.dates)


def _infer_columns(collector: BagCollector, plan: ReadPlan) -> _InferredColumns:
    """Infers the format of each input, amount and date column that the collector has.

    They are inferred together, since one column may show how another is written, such as with
    decimal commas.
    """
    placeholder_keys = set(map(column_key, plan.options.keep_placeholders))

    def request(
        cells: ColumnCells, use: Literal["input", "amount", "date"], stored: Column | None
    ) -> table_schema.ColumnToInfer:
        """Gathers what is known of one column. `stored` is its format in the records, if any."""
        key = column_key(cells.name)
        return table_schema.ColumnToInfer(
            cells,
            use,
            stated=plan.stated_kinds.get(key),
            keeps_placeholders=key in placeholder_keys,
            stored=stored,
            stored_values=plan.stored_values.get(key, {}),
        )

    stored_inputs = {column.name: column for column in plan.schema.columns}
    requests = [
        request(collector.inputs[name], "input", stored_inputs.get(name))
        for name in plan.options.input_columns
        if name in collector.inputs
    ]
    for position, cells in collector.amounts.items():
        column = plan.target_columns[position]
        stored = column.spec.amount if column.is_stored else None
        requests.append(request(cells, "amount", stored))
    if collector.dates:
        requests.append(request(collector.dates, "date", plan.schema.dates))

    by_use: dict[str, list[Column]] = {"input": [], "amount": [], "date": []}
    for asked, inferred in zip(requests, table_schema.infer_schema(requests), strict=True):
        by_use[asked.use].append(inferred)
    return _InferredColumns(
        inputs=tuple(by_use["input"]),
        amounts=dict(zip(collector.amounts, by_use["amount"], strict=True)),
        dates=by_use["date"][0] if by_use["date"] else None,
    )


def _infer_label_target(asked: TargetSpec, collector: BagCollector, position: int) -> TargetSpec:
    """Returns a target of labels with its task, and the Python type that its labels came as.

    The task is "ordered" if `asked` has an order of classes, "one_label" if every labelled case has
    exactly one label, and otherwise "several_labels".
    """
    statements = collector.stated_labels(position)
    has_one_label_each = all(len(statement.value) == 1 for statement in statements)
    label_type = collector.label_type(position) if has_one_label_each else "str"
    if asked.declared_classes:
        classes = _ordered_classes(asked.declared_classes, statements)
        return TargetSpec(asked.name, "ordered", declared_classes=classes, label_type=label_type)
    task = "one_label" if has_one_label_each else "several_labels"
    return TargetSpec(asked.name, task, label_type=label_type)


def _ordered_classes(order: Sequence[str], statements: Sequence[Statement]) -> tuple[str, ...]:
    """Returns the classes of --class_order, in that order and as the source spells them.

    Refuses a labelled case that does not have exactly one of them. `statements` are the cases'
    labels.
    """
    classes = [label_spelling(name) for name in order]
    if len(set(filter(None, map(label_key, classes)))) < max(len(order), 2):
        raise InputError(
            f"--class_order is {','.join(order)!r}. Name two or more classes, each once, from the "
            "lowest to the highest."
        )
    all_labels = {label for statement in statements for label in statement.value}
    class_by_label = matching_classes(all_labels, classes)
    for labels, text, where in statements:
        if len(labels) != 1:
            raise InputError(
                f"{where}: the label is {text!r}, and --class_order needs one class a case. Give "
                "it one, or leave --class_order out."
            )
        if labels[0] not in class_by_label:
            raise InputError(
                f"{where}: the label {text!r} is not in --class_order ({listing(order, 20)}). Add "
                "it there in its place, or correct the label."
            )
    label_by_class = {name: label for label, name in class_by_label.items()}
    return tuple(label_by_class.get(name, name) for name in classes)
