"""Hands a source that is one file to its format's reader."""

from pathlib import Path

from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.sources.joined_source import with_cases
from tf_records.sources.manifests.columns import find_role_columns, missing_role, open_bag_table
from tf_records.sources.manifests.layout_hints import LayoutHints
from tf_records.sources.manifests.manifest import read_cases_alone, read_manifest
from tf_records.sources.options import ReadingOptions, SourceOptions
from tf_records.sources.usable_flags import (
    COLUMN_OPTIONS,
    allow_only,
    file_options,
    joining,
    joining_annotated,
)
from tf_records.sources.vectors import feature_table
from tf_records.sources.vectors.arff import read_arff
from tf_records.sources.vectors.musk import read_musk
from tf_records.sources.vectors.npy import with_arrays_loaded
from tf_records.sources.vectors.prtools import read_prtools
from tf_records.tables.table import Table, column_key
from tf_records.tables.table_files import JSON_LINES_SUFFIXES, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    "",
    *WORKBOOK_SUFFIXES,
    *PARQUET_SUFFIXES,
    *JSON_LINES_SUFFIXES,
)


def read_file(path: Path, options: SourceOptions, need_labels: bool) -> Source:
    suffix = path.suffix.lower()
    if suffix == ".arff":
        usable = ("encoding", "arff_labels", *joining_annotated(options))
        allow_only(options, f"the ARFF file {path}", *usable)
        return with_cases(read_arff(path, options, need_labels), options, need_labels)
    if reader := {".mat": read_prtools, ".data": read_musk}.get(suffix):
        allow_only(options, f"the feature file {path}", *file_options(path), *joining(options))
        return reader(path, options, need_labels)
    if suffix not in TABLE_SUFFIXES:
        raise InputError(
            f"{path}: a {suffix} file is not a source. Give a table saved as .csv, .tsv, .xlsx, "
            ".parquet or .jsonl; features as .arff, .mat or .data; or the root folder of photos, "
            "VOC or COCO."
        )
    return read_table(open_bag_table(path, options), options, need_labels)


def read_table(table: Table, options: SourceOptions, need_labels: bool) -> Source:
    usable = (*file_options(table.path), *joining(options))
    if feature_table.is_headerless_features(table):
        allow_only(options, f"{table.path}, which has no header", *usable)
        return feature_table.read_headerless_features(table, options, need_labels)
    usable += COLUMN_OPTIONS
    if options.view_columns:
        allow_only(options, f"{table.path}, read by --view_columns", *usable, "view_columns")
    else:
        usable += ("sub_bag_column", "path_column", "ignore_file_names")
        allow_only(options, f"the table {table.path}", *usable)
    roles = find_role_columns(table, options)
    if "bag_id" in roles:
        if "path" in roles or options.view_columns:
            return with_arrays_loaded(read_manifest(table, options, need_labels))
        cases = feature_table.feature_cases(table, options, need_labels)
        hints = LayoutHints(table, options)
        may_lack_photos = options.input_columns and not (need_labels or options.path_column)
        features = map(column_key, ReadingOptions.of(options).feature_names)
        has_features = not set(map(column_key, table.header)).isdisjoint(features)
        is_of_instances = cases and (options.cases or has_features)
        if may_lack_photos and hints.is_cases_alone() and not is_of_instances:
            return read_cases_alone(table, options)
        if cases and not options.path_column:
            return feature_table.read_feature_table(cases, options, need_labels)
    hint = LayoutHints(table, options).for_source()
    raise missing_role(table, "path" if "bag_id" in roles else "bag_id", options, hint)
