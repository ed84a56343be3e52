"""Classes that the user names, so that a source needs few labels or none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tf_records.bag import LABEL_SEPARATOR, Bag, Source
from tf_records.errors import InputError
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.folders.tree import TABLE_SUFFIXES
from tf_records.sources.lazy import LazyBags
from tf_records.sources.manifests.columns import find_column, require_column
from tf_records.sources.names import label_key, label_spelling, listing
from tf_records.sources.options import ReadingOptions
from tf_records.sources.respelling import labels_by_target, respelt
from tf_records.tables.memory_table import MemoryTable, located
from tf_records.tables.table_files import open_table


def named_classes(given: Sequence[str | MemoryTable], encoding: str | None) -> dict[str, str]:
    """Each class with its description, or else its name."""
    pairs = [(str(name), "") for name in given]
    is_table = len(given) == 1 and (
        isinstance(given[0], MemoryTable) or Path(given[0]).suffix.lower() in TABLE_SUFFIXES
    )
    if is_table:
        table = open_table(located(given[0]), ("class", "description"), encoding=encoding)
        names = require_column(table, "class", "Give --class_names a table with a row a class.")
        words = find_column(table, "description")
        pairs = [(row[names], "" if words is None else row[words]) for _, row in table.rows()]
    classes = {label_spelling(name): str(words or name) for name, words in pairs}
    keys = set(filter(None, map(label_key, classes)))
    if given and (len(keys) < max(len(pairs), 2) or LABEL_SEPARATOR in "".join(classes)):
        raise InputError(
            f"--class_names gives {listing([name for name, _ in pairs], 20) or 'no class'}. Name "
            f"two or more classes, each once and without {LABEL_SEPARATOR}, or give a table."
        )
    return classes


def with_class_names(source: Source, options: ReadingOptions) -> Source:
    """The named classes are declared, and the labels take their spelling."""
    named = {own.name: own.named_classes for own in options.further} | {"": options.named_classes}
    if not any(named.values()):
        return source
    if any(bag.vectors for bag in source.bags):
        raise InputError(f"--class_names are for photos, and {source.name} holds vectors.")
    labels = labels_by_target(source.bags)
    labels[""].update(source.classes)
    for question in source.further_targets:
        labels[question.target_name].update(question.declared_classes)
    spellings = {target: matching_classes(labels[target], names) for target, names in named.items()}

    def spelt(where: str, label: str, target: str) -> str:
        if named[target] and label not in spellings[target]:
            raise InputError(
                f"{source.name}: {where} has the label {label!r}, which is not in "
                f"--class_names ({listing(named[target], 20)}). Add it there, or correct it."
            )
        return spellings[target].get(label, label)

    def bags() -> Iterator[Bag]:
        return (respelt(bag, partial(spelt, f"case {bag.id!r}")) for bag in source.bags)

    def settled(target: str, task: str, order: Sequence[str]) -> tuple[str, tuple, Mapping]:
        names = named[target]
        if task != "ordered":
            is_several = names and options.several_labels
            return "several_labels" if is_several else task, tuple(names or order), names
        if names and (options.several_labels or len(order) != len(names)):
            raise InputError("--class_order must name all the --class_names, and takes one a case.")
        return task, tuple(spelt("--class_order", own, target) for own in order), names

    further = []
    for own in source.further_targets:
        task, classes, names = settled(own.target_name, own.task, own.declared_classes)
        further.append(replace(own, task=task, declared_classes=classes, class_descriptions=names))
    task, classes, names = settled("", source.task, source.classes)
    return replace(
        source,
        bags=LazyBags(bags, sum(1 for _ in bags())),
        task=task,
        classes=classes,
        class_descriptions=names,
        further_targets=tuple(further),
    )
