"""Refuses a source whose tables lack a column that the flags, the records or the model ask for."""

from collections.abc import Sequence

from tf_records.bag import ANNOTATED_TARGET, NO_LABELS
from tf_records.errors import InputError, listing
from tf_records.reviews import is_from_review_page
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.cases_table import match_stored_ids
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.manifests.columns import (
    CASE_ROLES,
    column_named_by_option,
    missing_role,
    missing_target,
)
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.options import SourceOptions
from tf_records.sources.plan import ReadPlan, TargetColumn
from tf_records.tables.table import column_key, missing_column


def check_wanted_columns(collector: BagCollector, *, has_annotations: bool) -> None:
    """Raises an InputError for an input, a target or a --ROLE_column that no table has.

    `has_annotations` says that the format brings labels, so that the tables need not have any.
    """
    plan = collector.plan
    has_new_cases = _has_new_cases(collector)
    # A source that only corrects stored cases needs just the columns that the user names this time,
    # and not those that the records remember.
    options = plan.options if has_new_cases else plan.given
    _check_inputs_found(collector.bag_tables, options, plan)
    if not plan.wants_targets:
        return

    if collector.bag_tables:
        _check_roles_found(collector.bag_tables, ["bag_id"], options)
        requirements = ("always", "for_new_cases") if has_new_cases else ("always",)
        for position, target in enumerate(plan.target_columns):
            has_stand_in = _has_stand_in(collector, position, target, has_annotations)
            if target.required in requirements and not has_stand_in:
                _check_target_found(collector.bag_tables, position, plan)
        _check_roles_found(collector.bag_tables, CASE_ROLES, options)
    if not plan.stored_ids:
        _check_has_labels(collector, has_annotations)


def _has_new_cases(collector: BagCollector) -> bool:
    """Whether the source has a case that is not in the records. Always so, except in an append."""
    if not collector.plan.stored_ids:
        return True
    stored = match_stored_ids(collector.facts, collector.plan, "The source")
    return len(stored) < len(collector.facts)


def _has_stand_in(
    collector: BagCollector, position: int, target: TargetColumn, has_annotations: bool
) -> bool:
    """Whether a target can do without its column, because its classes come from elsewhere.

    --class_names is enough for a target that has one column of labels. Class folders or annotations
    replace only the usual `label` column, and annotations can't if the classes are ordered.
    """
    if target.is_amount or target.tick_columns:
        return False
    if target.spec.class_descriptions:
        return True
    if target.is_named:
        return False
    is_ordered = bool(target.spec.declared_classes)
    return bool(collector.classes(position)) or (has_annotations and not is_ordered)


def _check_target_found(tables: Sequence[BagTable], position: int, plan: ReadPlan) -> None:
    """Refuses tables of which none has the target at this position."""
    if any(position in bag_table.found_targets for bag_table in tables):
        return
    target = plan.target_columns[position]
    table = tables[-1].table
    hint = "" if target.is_amount else LayoutHints(table, plan).for_labels()
    raise missing_target(table, target, plan, hint)


def _check_roles_found(
    tables: Sequence[BagTable], roles: Sequence[str], options: SourceOptions
) -> None:
    """Refuses tables of which none has the column that a flag names for one of these roles.

    A role is a column that the readers know by name, such as `split`, which --split_column names.
    """
    found = {role for bag_table in tables for role in bag_table.roles_matching_options}
    for role in roles:
        if column_named_by_option(role, options) and role not in found:
            raise missing_role(tables[-1].table, role, options)


def _check_has_labels(collector: BagCollector, has_annotations: bool) -> None:
    """Refuses a first source in which nothing says what the first target's classes are."""
    target = collector.plan.schema.targets[ANNOTATED_TARGET]
    can_use_annotations = has_annotations and not target.declared_classes
    if target.amount or collector.plan.options.class_names or can_use_annotations:
        return
    if not collector.has_target(ANNOTATED_TARGET):
        place = collector.tables[-1].path if collector.tables else "The source"
        raise InputError(
            f"{place}: every label is blank. Fill in the known ones; {NO_LABELS} says that none of "
            "the labels applies."
        )


def _check_inputs_found(tables: Sequence[BagTable], options: SourceOptions, plan: ReadPlan) -> None:
    """Refuses tables that lack one of the inputs in `options`."""
    found = {column_key(name) for bag_table in tables for name in bag_table.input_columns}
    missing = [name for name in options.input_columns if column_key(name) not in found]
    # The review page saves only the inputs that its model used, so an append of its table may lack
    # the others.
    has_review = any(is_from_review_page(bag_table.table.header) for bag_table in tables)
    if not missing or (plan.stored_ids and has_review):
        return
    if plan.wants_targets:
        asker = "--input_columns names"
        remedy = "Give --input_columns some of those."
    else:
        asker = "The model uses the columns"
        remedy = f"The model uses {listing(missing, 20)}: add each, blank where it is unknown."
    if not tables:
        raise InputError(
            f"{asker} {listing(missing, 20)}, and the source has no table of them. Give one with a "
            "row a case as --cases=FILE."
        )
    if not options.cases:
        remedy += " If the columns are in another table, give it as --cases."
    raise missing_column(tables[-1].table, missing[0], remedy)
