"""Recognises a source's format and hands it to that format's reader."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tf_records.bag import Column, Source
from tf_records.errors import InputError
from tf_records.sources.annotated.box_table import with_boxes
from tf_records.sources.annotated.choice import read_annotated, read_coco_file
from tf_records.sources.annotated.coco_files import is_coco
from tf_records.sources.annotated.proposals import with_proposals
from tf_records.sources.class_names import with_class_names
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.file_formats import read_file, read_table
from tf_records.sources.folders.name_tags import with_name_tags
from tf_records.sources.folders.sorted_photos import read_folders
from tf_records.sources.folders.suggestions import (
    check_classes,
    suggesting_a_folder,
    suggesting_a_layout,
)
from tf_records.sources.folders.tree import FolderTree
from tf_records.sources.joined_source import with_cases
from tf_records.sources.lazy import LazyBags
from tf_records.sources.manifests.columns import open_bag_table
from tf_records.sources.manifests.model_columns import with_model_columns
from tf_records.sources.options import ReadingOptions, SourceOptions
from tf_records.sources.target_flags import one_target_first
from tf_records.sources.usable_flags import allow_only, joining, joining_annotated
from tf_records.sources.vectors.npy import with_arrays_loaded
from tf_records.tables.column_kinds import stated_kinds
from tf_records.tables.memory_table import MemoryTable, located

_TFDS_PREFIX = "tfds:"


def read_any_format(
    source: str | MemoryTable,
    options: SourceOptions,
    need_labels: bool,
    columns: Sequence[Column] | None,
    views: Sequence[str] | None,
) -> Source:
    options = one_target_first(options, source)
    if columns is not None:
        options = with_model_columns(options, columns)
    if options.boxes and not need_labels:
        raise InputError("--boxes are for training alone: a model needs none. Leave them out.")
    stated_kinds(options)  # refuses a mistake before anything is read
    if isinstance(source, MemoryTable):
        result = read_table(open_bag_table(source, options), options, need_labels)
    elif source.startswith(_TFDS_PREFIX):
        allow_only(options, source, *joining_annotated(options))
        from tf_records.sources.annotated.tfds_sets import (
            read_tfds,  # the one reader that needs TensorFlow
        )

        result = read_tfds(source.removeprefix(_TFDS_PREFIX), need_labels)
        result = with_cases(result, options, need_labels)
    elif (path := _local_path(source)).is_dir():
        result = _read_folder(path, options, need_labels)
    elif path.suffix.lower() == ".json" and is_coco(path):
        result = read_coco_file(path, options, need_labels)
    else:
        with suggesting_a_folder(path, options, need_labels):
            result = read_file(path, options, need_labels)
    # Annotated photos and arrays are read anew on each pass, and have no views to name.
    may_have_views = result.method == "nested" and not isinstance(result.bags, LazyBags)
    if may_have_views and not options.ignore_file_names and (need_labels or views):
        result = with_name_tags(result, views)
    if need_labels:
        result = with_class_names(result, options)
    if options.boxes:
        result = with_boxes(result, located(options.boxes), options.encoding)
    if options.proposals:
        return with_proposals(result, located(options.proposals), options.encoding)
    return result


def _local_path(source: str) -> Path:
    # Windows shells turn the end of "C:\photos\" into a quotation mark.
    for spelling in (source, source.rstrip('\\/"')):
        if spelling and os.path.exists(path := os.path.expanduser(spelling)):
            return Path(path)
    if scheme := re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", source):
        raise InputError(
            f"The source {source!r} starts with {scheme[0]}, and sources are read only from this "
            "machine's files. Copy or mount the data here, and give its path."
        )
    raise InputError(
        f"The source {source!r} does not exist. Give the path of a table, a feature file or "
        f"a folder, or {_TFDS_PREFIX}NAME."
    )


def _read_folder(root: Path, options: SourceOptions, need_labels: bool) -> Source:
    if not options.folder_layout and (root / "manifest.csv").is_file():
        return read_file(root / "manifest.csv", options, need_labels)
    tree = FolderTree(root)
    annotated, doubts = read_annotated(tree, options, need_labels)
    if annotated:
        return annotated
    usable = ("folder_layout", "ignore_file_names", *joining(options))
    allow_only(options, f"the folder of photos {root}", *usable)
    if names := ReadingOptions.of(options).named_classes:
        has_classes = matching_classes({parts[-1] for parts in tree.folders}, names)
        need_labels &= bool(
            has_classes or options.cases or "label" in (options.folder_layout or "")
        )
    with suggesting_a_layout(tree, options, need_labels):
        source = read_folders(tree, options, need_labels)
    if need_labels and not (options.cases or options.folder_layout or names):
        doubts += check_classes(tree, source, options)
    return with_arrays_loaded(replace(source, warnings=(*source.warnings, *doubts)))
