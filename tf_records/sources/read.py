"""Reads listed cases with a schema. Training, appends and prediction all come through here."""

from dataclasses import replace

from tf_records.bag import ANNOTATED_TARGET, Bag, Source, TargetValue
from tf_records.schema import Schema
from tf_records.sources.case_columns import CaseColumns
from tf_records.sources.case_list import CaseList, map_bags
from tf_records.sources.manifests.advice import label_warnings, usable_columns_notes
from tf_records.sources.manifests.collector import CaseFacts
from tf_records.sources.plan import ReadPlan
from tf_records.tables.table import left_out_of


def read(case_list: CaseList, schema: Schema, plan: ReadPlan) -> Source:
    """Returns the cases with the schema's targets and columns, and what to tell the user."""
    collector = case_list.collector
    columns = CaseColumns(collector, schema, plan)

    def complete(bag: Bag) -> Bag:
        """Returns the bag with what the tables and the folders' names say of its case."""
        facts = collector.facts.get(bag.id) or CaseFacts(bag.id, case_list.name)
        inputs = columns.inputs.get(bag.id, {})
        photos = bag.photos
        # A case with inputs can do without photos. So a blank path, which is listed as a photo
        # without a name, is dropped here and not reported as a mistake.
        if inputs:
            photos = tuple(photo for photo in photos if photo.name)
        return replace(
            bag,
            targets=_target_values(bag, facts, columns, schema),
            photos=photos,
            captions=(*bag.captions, *facts.captions),
            split=facts.split.value if facts.split else bag.split,
            group=facts.group.value if facts.group else bag.group,
            metadata={**bag.metadata, **facts.metadata},
            columns=inputs,
            date=columns.dates.get(bag.id),
        )

    without_instances = [Bag(bag_id) for bag_id in collector.without_instances]
    table_warnings = [warning for table in collector.tables for warning in table.warnings]
    warnings = (*table_warnings, *collector.warnings, *columns.warnings, *label_warnings(collector))
    return Source(
        name=case_list.name,
        bags=map_bags(complete, case_list.bags, without_instances),
        schema=replace(schema, feature_names=case_list.feature_names),
        notes=(*collector.notes, *columns.notes, *usable_columns_notes(collector)),
        warnings=tuple(dict.fromkeys(warnings)),
        left_out=(*left_out_of(collector.tables), *collector.left_out, *columns.left_out),
        first_rows=collector.first_rows,
    )


def _target_values(
    bag: Bag, facts: CaseFacts, columns: CaseColumns, schema: Schema
) -> tuple[TargetValue, ...]:
    """Returns a case's value for each of the schema's targets, or None where it is unknown."""
    values: list[TargetValue] = []
    for position, target in enumerate(schema.targets):
        # Only an annotated format, such as VOC, has given the bag a target already.
        if position == ANNOTATED_TARGET and bag.targets:
            values.append(bag.targets[ANNOTATED_TARGET])
        elif target.amount:
            values.append(columns.amounts[position].get(bag.id))
        elif position in facts.labels:
            values.append(facts.labels[position].value)
        else:
            values.append(None)
    return tuple(values)
