"""Recognises a source's format, and has that format's reader list its cases."""

import os
from pathlib import Path

from tf_records.addresses import Address
from tf_records.errors import InputError
from tf_records.sources.annotated.choice import list_annotated_folder, list_coco_file
from tf_records.sources.annotated.coco_files import is_coco
from tf_records.sources.case_list import CaseList, list_annotated
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.folders.sorted_photos import list_folders
from tf_records.sources.folders.suggestions import (
    check_classes,
    suggesting_a_folder,
    suggesting_a_layout,
)
from tf_records.sources.folders.tree import FolderTree
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.columns import (
    MANIFEST_FILE,
    SOURCE_TABLE_SUFFIXES,
    find_role_columns,
    missing_role,
    open_source_table,
    table_of,
)
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.manifests.manifest import list_cases_without_photos, list_manifest
from tf_records.sources.plan import ReadPlan
from tf_records.sources.usable_flags import COLUMN_FLAGS, allow_only, cases_flags, file_flags
from tf_records.sources.vectors import feature_table
from tf_records.sources.vectors.arff import read_arff
from tf_records.sources.vectors.musk import list_musk
from tf_records.sources.vectors.prtools import list_prtools
from tf_records.tables.fetched_tables import fetched_table
from tf_records.tables.memory_table import MemoryTable
from tf_records.tables.table import Table, column_key

_TFDS_PREFIX = "tfds:"
_FEATURE_FILE_READERS = {".mat": list_prtools, ".data": list_musk}


def list_cases(source: str | MemoryTable, plan: ReadPlan) -> CaseList:
    """Lists the cases of a table in memory, a TensorFlow data set, a folder or a file."""
    if isinstance(source, MemoryTable):
        return _list_table(open_source_table(source, plan.options, plan.target_columns), plan)
    if isinstance(source, Address):
        return _list_fetched_table(source, plan)
    if source.startswith(_TFDS_PREFIX):
        allow_only(plan, source, *cases_flags(plan.options))
        # This is the one reader that needs TensorFlow.
        from tf_records.sources.annotated.tfds_sets import read_tfds

        return list_annotated(read_tfds(source.removeprefix(_TFDS_PREFIX), plan), plan)
    path = _existing_path(source)
    if path.is_dir():
        return _list_folder(path, plan)
    if path.suffix.lower() == ".json" and is_coco(path):
        return list_coco_file(path, plan)
    with suggesting_a_folder(path, plan):
        return _list_file(path, plan)


def _list_fetched_table(address: Address, plan: ReadPlan) -> CaseList:
    """Reads the table at an address. Other sources need a folder, or files beside them."""
    path = fetched_table(address)
    if not table_of(path):
        raise InputError(
            f"{address} is no table, and other sources are read only from this machine's files. "
            "Give a manifest's address, or copy or mount the data here."
        )
    return _list_table(open_source_table(path, plan.options, plan.target_columns), plan)


def _existing_path(source: str) -> Path:
    """Returns the path that the user means, or raises an InputError that says why there is none."""
    # Windows shells turn the end of "C:\photos\" into a quotation mark.
    for spelling in (source, source.rstrip('\\/"')):
        path = os.path.expanduser(spelling)
        if os.path.exists(path):
            return Path(path)
    raise InputError(
        f"The source {source!r} does not exist. Give the path of a table, a feature file or "
        f"a folder, or {_TFDS_PREFIX}NAME."
    )


def _list_folder(root: Path, plan: ReadPlan) -> CaseList:
    """Reads a folder by its manifest, or else by its annotations, or else by its folders' names."""
    options = plan.options
    if not options.folder_layout and (root / MANIFEST_FILE).is_file():
        return _list_file(root / MANIFEST_FILE, plan)
    tree = FolderTree(root)
    annotated, warnings = list_annotated_folder(tree, plan)
    if annotated:
        return annotated

    usable = ("folder_layout", "ignore_file_names", "class_order", *cases_flags(options))
    allow_only(plan, f"the folder of photos {root}", *usable)
    if _has_only_class_names(tree, plan):
        plan = plan.without_targets()
    with suggesting_a_layout(tree, plan):
        case_list = list_folders(tree, plan)
    # Without any of these, it is only a guess that the folders are classes.
    labels_are_explained = options.cases or options.folder_layout or options.class_names
    if plan.wants_targets and not labels_are_explained:
        warnings += check_classes(tree, case_list, plan)
    case_list.collector.warnings += warnings
    return case_list


def _has_only_class_names(tree: FolderTree, plan: ReadPlan) -> bool:
    """Whether the classes come from --class_names alone, so that the photos have no labels.

    That is so if there is no table of --cases, --folder_layout has no "label" level, and no folder
    is named like one of the classes.
    """
    class_names = plan.target_columns[0].spec.class_descriptions
    if not class_names or plan.options.cases or "label" in (plan.options.folder_layout or ""):
        return False
    return not matching_classes({parts[-1] for parts in tree.folders}, class_names)


def _list_file(path: Path, plan: ReadPlan) -> CaseList:
    """Chooses a file's reader by its suffix."""
    options = plan.options
    suffix = path.suffix.lower()
    if suffix == ".arff":
        allow_only(plan, f"the ARFF file {path}", "encoding", "arff_labels", *cases_flags(options))
        return list_annotated(read_arff(path, plan), plan)
    if suffix in _FEATURE_FILE_READERS:
        usable = (*file_flags(path), "class_order", *cases_flags(options))
        allow_only(plan, f"the feature file {path}", *usable)
        return _FEATURE_FILE_READERS[suffix](path, plan)
    if suffix not in SOURCE_TABLE_SUFFIXES:
        raise InputError(
            f"{path}: a {suffix} file is not a source. Give a table saved as .csv, .tsv, .xlsx, "
            ".parquet or .jsonl; features as .arff, .mat or .data; or the root folder of photos, "
            "VOC or COCO."
        )
    return _list_table(open_source_table(path, options, plan.target_columns), plan)


def _list_table(table: Table, plan: ReadPlan) -> CaseList:
    """Reads a table as a manifest of photos, as features, or as cases with columns alone."""
    options = plan.options
    usable = (*file_flags(table.path), "class_order", *cases_flags(options))
    if feature_table.is_headerless_features(table):
        allow_only(plan, f"{table.path}, which has no header", *usable)
        return feature_table.list_headerless_features(table, plan)
    usable += COLUMN_FLAGS
    if options.view_columns:
        allow_only(plan, f"{table.path}, read by --view_columns", *usable, "view_columns")
    else:
        usable += ("sub_bag_column", "path_column", "ignore_file_names")
        allow_only(plan, f"the table {table.path}", *usable)

    roles = find_role_columns(table, options)
    if "bag_id" not in roles:
        raise missing_role(table, "bag_id", options, LayoutHints(table, plan).for_source())
    if "path" in roles or options.view_columns:
        return list_manifest(table, plan)
    features = feature_table.as_feature_table(table, plan)
    if not options.path_column:
        if _is_answered_from_columns(table, features, plan):
            return list_cases_without_photos(table, plan)
        if features:
            return feature_table.list_feature_table(features, plan)
    raise missing_role(table, "path", options, LayoutHints(table, plan).for_source())


def _is_answered_from_columns(table: Table, features: BagTable | None, plan: ReadPlan) -> bool:
    """Whether a table without paths holds cases to predict from their input columns alone.

    That needs a model with input columns, and a table with one row for each case that is not meant
    as features. `features` is the table read as features, or None if its other columns don't hold
    numbers.
    """
    if plan.wants_targets or not plan.schema.columns:
        return False
    feature_keys = set(map(column_key, plan.schema.feature_names))
    has_models_features = not feature_keys.isdisjoint(map(column_key, table.header))
    # The numbers are features if the inputs are in another table, or if the model knows their
    # names.
    if features and (plan.options.cases or has_models_features):
        return False
    return LayoutHints(table, plan).has_a_row_a_case_and_no_photos()
