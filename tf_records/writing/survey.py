"""One pass over a source that opens no photo, so that a mistake is found before the slow work."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tf_records import limits
from tf_records.bag import ANNOTATED_TARGET, Source, labels_in
from tf_records.errors import InputError
from tf_records.photos.prepared_bags import check_size
from tf_records.schema import TargetSpec
from tf_records.splitting.outlines import BagOutline
from tf_records.writing.targets import check_count, check_target


@dataclass(frozen=True)
class Survey:
    """What a source lists. Some of its photos, and so some cases, may yet prove unusable."""

    outlines: Sequence[BagOutline]
    targets: Sequence[TargetSpec]
    """The source's targets with their classes: the declared ones, then the others by name."""
    sub_bags: Collection[str]
    filled_columns: Collection[str]
    """The names of the input columns that have a cell which is not blank."""
    photo_count: int
    feature_width: int | None


def survey_source(source: Source) -> Survey:
    """Goes through the source's cases once. Raises InputError for one that is too large."""
    outlines = []
    labels: list[set[str]] = [set() for _ in source.schema.targets]
    sub_bags: set[str] = set()
    filled_columns: set[str] = set()
    photo_count = 0
    feature_width = None
    for bag in source.bags:
        check_size(bag)
        outlines.append(BagOutline.of(bag))
        for target_labels, value in zip(labels, bag.targets, strict=True):
            target_labels.update(labels_in(value))
        labels[ANNOTATED_TARGET].update(bag.unsure_labels)
        sub_bags.update(photo.sub_bag for photo in bag.photos)
        sub_bags.update(part.sub_bag for part in bag.vectors)
        filled_columns.update(bag.columns)
        photo_count += len(bag.photos)
        if bag.vectors:
            feature_width = bag.vectors[0].values.shape[1]

    targets = []
    for target, target_labels in zip(source.schema.targets, labels, strict=True):
        undeclared = sorted(target_labels.difference(target.declared_classes))
        targets.append(replace(target, classes=(*target.declared_classes, *undeclared)))
    return Survey(outlines, targets, sub_bags, filled_columns, photo_count, feature_width)


def check_first_source(source: Source, survey: Survey) -> None:
    """Raises InputError if records of this source alone could train no model."""
    if not survey.sub_bags and source.schema.columns:
        raise InputError(
            f"{source.name} has no photo, and columns alone train no model. Fill in the paths, or "
            "give the folder of photos as --source and the table as --cases."
        )
    for column in source.schema.columns:
        if column.name not in survey.filled_columns:
            raise InputError(
                f"{source.name}: the input column {column.name!r} is blank. Fill it in, or take "
                "it out of --input_columns."
            )
    check_view_count(source, survey.sub_bags)
    for position, target in enumerate(survey.targets):
        values = [outline.targets[position] for outline in survey.outlines]
        check_target(source.name, target, values)


def check_view_count(source: Source, sub_bags: Collection[str]) -> None:
    check_count(source.name, "views", "sub_bag", len(sub_bags), limits.MAX_SUB_BAGS)
