"""The lines that `records`, `inspect` and `train` print about a records folder."""

from collections import Counter
from collections.abc import Collection, Iterator

from tf_records import storage
from tf_records.bag import SPLITS, Split
from tf_records.records import Records
from tf_records.schema import TargetSpec
from tf_records.sources.left_out import LEFT_OUT_FILE, read_left_out, usage_summary


def headline(records: Records) -> str:
    """Returns one line with the numbers of cases and instances, the targets and the inputs."""
    schema = records.schema
    split_sizes = Counter(entry.split for entry in records.entries)
    by_split = ", ".join(f"{split_sizes[split]:,} {split}" for split in splits_shown(split_sizes))
    instances = "photos" if records.holds_photos else f"vectors of width {schema.feature_width}"
    parts = [
        f"{len(records.entries):,} cases ({by_split})",
        f"{records.row_count:,} {instances}",
        *map(_target_text, schema.targets),
        f"views: {', '.join(schema.sub_bags)}",
        *_extras(records),
    ]
    return "; ".join(parts)


def source_summary(records: Records) -> str:
    """Returns what the source of newly written records had, against what they hold."""
    path = storage.join(records.folder, LEFT_OUT_FILE)
    instance = "photo" if records.holds_photos else "vector"
    stored = {"case": len(records.entries), instance: records.row_count}
    return usage_summary(stored, "stored", read_left_out(path), path)


def splits_shown(in_use: Collection[str]) -> list[Split]:
    """Returns the splits that a table has columns for: the usual three, and "unused" if any is."""
    return [*SPLITS, "unused"] if "unused" in in_use else list(SPLITS)


def _target_text(target: TargetSpec) -> str:
    """Describes a target in a few words, such as "3 classes, one label a case"."""
    if target.amount:
        return f"an amount, {target.amount_name!r}"
    prefix = f"{target.name!r}: " if target.name else ""
    if target.task == "ordered":
        return f"{prefix}classes in the order {' < '.join(target.classes)}"
    return f"{prefix}{len(target.classes)} classes, {target.task.replace('_', ' ')} a case"


def _extras(records: Records) -> Iterator[str]:
    """Yields the parts of the headline that only some records have."""
    entries = records.entries
    annotated = {
        "boxes": sum(entry.has_boxes for entry in entries),
        "proposals": sum(entry.has_proposals for entry in entries),
        "captions": sum(entry.has_captions for entry in entries),
    }
    for annotation, count in annotated.items():
        if count:
            yield f"{count:,} cases with {annotation}"
    if records.schema.columns:
        yield f"input columns: {', '.join(column.name for column in records.schema.columns)}"
    if without_instances := sum(not entry.counts for entry in entries):
        yield f"{without_instances:,} with columns alone"
    groups = zip(records.groups, entries, strict=True)
    # A case's group has another name than its own only if a shared photo joined the two.
    if regrouped := sum(group.name != (entry.group or entry.id) for group, entry in groups):
        yield f"{regrouped:,} grouped with a case that they share a photo with"
