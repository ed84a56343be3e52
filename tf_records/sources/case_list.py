"""What every format's reader returns: the cases that it found, before any cell is interpreted."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from tf_records.bag import ANNOTATED_TARGET, Bag, LazyBags, LeftOut, Source
from tf_records.schema import TargetSpec
from tf_records.sources.manifests.cases_table import join_cases_table
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.manifests.wanted_columns import check_wanted_columns
from tf_records.sources.plan import ReadPlan


@dataclass(frozen=True)
class CaseList:
    """A source's cases as its files list them. `infer_schema` and `read` both work on this."""

    name: str
    bags: Iterable[Bag]
    """Each case's id and instances. An annotated format fills in all else that it knows."""
    collector: BagCollector
    """What tables and folders' names say of each case, as it was typed."""
    method: str
    """The name of the method that suits the format."""
    feature_names: tuple[str, ...] = ()
    is_annotated: bool = False
    """Whether the format brings labels of its own: VOC, COCO, ARFF or TensorFlow Datasets."""
    annotated_target: TargetSpec | None = None
    """The target of those labels, unless a table's takes its place. It is the schema's first."""


def list_collected(
    name: str,
    bags: Iterable[Bag],
    collector: BagCollector,
    method: str,
    feature_names: tuple[str, ...] = (),
) -> CaseList:
    """Returns the `CaseList` of a reader that gathers its cases in a collector, as its last step.

    The reader must have added each of the `bags` to the collector. This joins the table of --cases,
    if any, and refuses a source that lacks a column that the plan asks for.
    """
    join_cases_table(collector)
    check_wanted_columns(collector, has_annotations=False)
    return CaseList(name, bags, collector, method, feature_names)


def list_annotated(source: Source, plan: ReadPlan) -> CaseList:
    """Lists the cases of a format that brings its own labels, with any table of --cases joined.

    If that table has the first target, it takes the place of the format's labels.
    """
    collector = BagCollector(plan)
    collector.notes += source.notes
    collector.warnings += source.warnings
    collector.left_out += source.left_out
    case_list = CaseList(
        source.name,
        source.bags,
        collector,
        source.schema.method,
        source.schema.feature_names,
        is_annotated=True,
        annotated_target=source.schema.target if plan.wants_targets else None,
    )
    # With no table to join and no input to look for, the bags need no pass, which may be slow.
    if not plan.options.cases and not plan.options.input_columns:
        return case_list

    box_labels: set[str] = set()
    for bag in source.bags:
        collector.add(bag.id, source.name)
        box_labels.update(box.label for photo in bag.photos for box in photo.boxes or ())
    join_cases_table(collector)
    check_wanted_columns(collector, has_annotations=True)
    if collector.has_target(ANNOTATED_TARGET):
        return _without_annotated_labels(case_list, box_labels)
    return case_list


def _without_annotated_labels(case_list: CaseList, box_labels: set[str]) -> CaseList:
    """Drops the format's own labels, because the table of --cases gives the first target.

    Boxes show that target's classes. So they are all dropped too, unless each of the `box_labels`
    is a class in the table.
    """
    name = case_list.name
    collector = case_list.collector
    unknown_labels = sorted(box_labels.difference(collector.classes(ANNOTATED_TARGET)))
    collector.notes.append(f"The table's target takes the place of the labels in {name}.")
    reason = "the table's target is another, so no box is used"
    collector.left_out += [LeftOut("box label", label, name, reason) for label in unknown_labels]

    def without_labels(bag: Bag) -> Bag:
        photos = bag.photos
        if unknown_labels:
            photos = tuple(replace(photo, boxes=None) for photo in photos)
        return replace(bag, targets=(), unsure_labels=(), photos=photos)

    return replace(case_list, bags=map_bags(without_labels, case_list.bags), annotated_target=None)


def map_bags(
    change: Callable[[Bag], Bag], bags: Iterable[Bag], extra: Sequence[Bag] = ()
) -> list[Bag] | LazyBags:
    """Returns `change(bag)` for the `bags` and then the `extra` ones. Lazy bags stay lazy."""
    if isinstance(bags, LazyBags):
        return LazyBags(lambda: map(change, chain(bags, extra)), len(bags) + len(extra))
    return list(map(change, chain(bags, extra)))
