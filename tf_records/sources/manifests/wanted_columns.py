"""Refuses a source whose tables lack a column that the flags or the model ask for."""

from collections.abc import Sequence

from tf_records.errors import InputError
from tf_records.reviews import PREDICTED_ON, SPOT_CHECK
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.columns import (
    BAG_ROLES,
    find_column,
    flagged_name,
    missing_column,
    missing_role,
)
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.names import listing
from tf_records.sources.options import ReadingOptions, SourceOptions, TargetColumn


def check_roles_found(
    tables: Sequence[BagTable], options: SourceOptions, needs_label: bool
) -> None:
    found = {role for cases in tables for role in cases.found_roles}
    needs_label = needs_label or bool(options.label_columns)
    for role in ("bag_id", *BAG_ROLES):
        is_flagged = flagged_name(role, options) and not (role == "label" and options.class_names)
        wanted = (role == "label" and needs_label) or is_flagged
        if tables and wanted and role not in found:
            table = tables[-1].table
            hint = LayoutHints(table, options).for_labels() if role == "label" else ""
            raise missing_role(table, role, options, hint)


def check_targets_found(tables: Sequence[BagTable], further: Sequence[TargetColumn]) -> None:
    for own in further:
        is_found = any(own.name in cases.further for cases in tables)
        if tables and own.is_needed and not (is_found or own.named_classes):
            flag = "value_column" if own.is_amount else "label_column"
            raise missing_column(tables[-1].table, own.name, f"Give --{flag} some of those.")


def check_inputs_found(
    tables: Sequence[BagTable], options: SourceOptions, need_labels: bool
) -> None:
    missing = [
        name for name in options.input_columns if all(name not in it.inputs for it in tables)
    ]
    # The review page saves only the columns that its model used.
    is_append = bool(ReadingOptions.of(options).stored_ids)
    if not missing or (is_append and any(map(_is_from_the_review_page, tables))):
        return
    asker = "--input_columns names" if need_labels else "The model uses the columns"
    if not tables:
        raise InputError(
            f"{asker} {listing(missing, 20)}, and the source has no table of them. Give one with a "
            "row a case as --cases=FILE."
        )
    remedy = "Give --input_columns some of those."
    if not need_labels:
        remedy = f"The model uses {listing(missing, 20)}: add each, blank where it is unknown."
    if not options.cases:
        remedy += " If the columns are in another table, give it as --cases."
    raise missing_column(tables[-1].table, missing[0], remedy)


def _is_from_the_review_page(cases: BagTable) -> bool:
    return all(find_column(cases.table, name) is not None for name in (SPOT_CHECK, PREDICTED_ON))
