"""Classes that the user names with --class_names, so that a source needs few labels or none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tf_records.bag import LABEL_SEPARATOR, Bag, LazyBags, Source
from tf_records.errors import InputError, listing
from tf_records.schema import TargetSpec
from tf_records.sources.class_spellings import labels_by_target, matching_classes, respell
from tf_records.sources.folders.tree import TABLE_SUFFIXES
from tf_records.sources.names import label_key, label_spelling
from tf_records.sources.plan import ReadPlan
from tf_records.tables.memory_table import MemoryTable, expand_path
from tf_records.tables.table import find_column, require_column
from tf_records.tables.table_files import open_table


def read_class_names(items: Sequence[str | MemoryTable], encoding: str | None) -> dict[str, str]:
    """Returns each class of --class_names with its description, or else with its name.

    The `items` are the names, or one table with the columns class and description.
    """
    if not items:
        return {}
    first = items[0]
    is_table = isinstance(first, MemoryTable) or Path(first).suffix.lower() in TABLE_SUFFIXES
    if is_table and len(items) == 1:
        described = _read_class_table(expand_path(first), encoding)
    else:
        described = [(str(name), "") for name in items]
    classes = {label_spelling(name): str(description or name) for name, description in described}
    # Blank names, and names that differ only in letter case or spaces, lower this count.
    distinct_count = len(set(filter(None, map(label_key, classes))))
    if distinct_count < max(len(described), 2) or any(LABEL_SEPARATOR in name for name in classes):
        names = listing([name for name, _ in described], 20)
        raise InputError(
            f"--class_names gives {names or 'no class'}. Name two or more classes, each once and "
            f"without {LABEL_SEPARATOR}, or give a table."
        )
    return classes


def _read_class_table(path: Path | MemoryTable, encoding: str | None) -> list[tuple[str, str]]:
    """Returns the class and the description, which may be blank, of each row."""
    table = open_table(path, ("class", "description"), encoding=encoding)
    name_index = require_column(table, "class", "Give --class_names a table with a row a class.")
    description_index = find_column(table, "description")
    return [
        (cells[name_index], "" if description_index is None else cells[description_index])
        for _, cells in table.rows()
    ]


def with_class_names(source: Source, plan: ReadPlan) -> Source:
    """Declares the classes of --class_names in the source's schema, and respells labels to match.

    Refuses a label that is none of its target's named classes. A target without any is unchanged.
    """
    named_classes = [target.class_descriptions for target in plan.schema.targets]
    if not any(named_classes):
        return source
    if any(bag.vectors for bag in source.bags):
        raise InputError(f"--class_names are for photos, and {source.name} holds vectors.")
    labels = labels_by_target(source.bags)
    spellings = [
        matching_classes({*labels[position], *target.declared_classes}, named_classes[position])
        for position, target in enumerate(source.schema.targets)
    ]

    def spell(where: str, label: str, position: int) -> str:
        """Returns the named class that a label means, for the target at this position."""
        if named_classes[position] and label not in spellings[position]:
            raise InputError(
                f"{source.name}: {where} has the label {label!r}, which is not in --class_names "
                f"({listing(named_classes[position], 20)}). Add it there, or correct it."
            )
        return spellings[position].get(label, label)

    def bags() -> Iterator[Bag]:
        return (respell(bag, partial(spell, f"case {bag.id!r}")) for bag in source.bags)

    targets = []
    for position, target in enumerate(source.schema.targets):
        target = _with_named_classes(target, named_classes[position], plan.options.several_labels)
        if target.task == "ordered":
            order = (spell("--class_order", name, position) for name in target.declared_classes)
            target = replace(target, declared_classes=tuple(order))
        targets.append(target)
    bag_count = sum(1 for _ in bags())  # This pass also finds any label that was not named.
    schema = replace(source.schema, targets=tuple(targets))
    return replace(source, bags=LazyBags(bags, bag_count), schema=schema)


def _with_named_classes(
    target: TargetSpec, named: Mapping[str, str], several_labels: bool
) -> TargetSpec:
    """Returns the target with the `named` classes and their descriptions.

    An ordered target keeps the classes of --class_order, in that order, and gains only the
    descriptions.
    """
    if not named:
        return target
    if target.task == "ordered":
        if several_labels or len(target.declared_classes) != len(named):
            raise InputError("--class_order must name all the --class_names, and takes one a case.")
        return replace(target, class_descriptions=named)
    task = "several_labels" if several_labels else target.task
    return replace(target, task=task, declared_classes=tuple(named), class_descriptions=named)
