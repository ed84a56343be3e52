"""Hands a source that is one file to its format's reader."""

from pathlib import Path

from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.sources import feature_table
from tf_records.sources.arff import read_arff
from tf_records.sources.columns import open_bag_table
from tf_records.sources.manifest import read_manifest
from tf_records.sources.musk import read_musk
from tf_records.sources.npy import with_arrays_loaded
from tf_records.sources.options import SourceOptions
from tf_records.sources.prtools import read_prtools
from tf_records.sources.table import WORKBOOK_SUFFIXES
from tf_records.sources.usable_flags import JOIN_OPTIONS, TABLE_OPTIONS, allow_only, joining

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", "", *WORKBOOK_SUFFIXES)


def read_file(path: Path, options: SourceOptions, need_labels: bool) -> Source:
    suffix = path.suffix.lower()
    if suffix == ".arff":
        allow_only(options, f"the ARFF file {path}", "labels")
        return read_arff(path, options, need_labels)
    if reader := {".mat": read_prtools, ".data": read_musk}.get(suffix):
        allow_only(options, f"the feature file {path}", *joining(options))
        return reader(path, options, need_labels)
    if suffix not in _TABLE_SUFFIXES:
        raise InputError(
            f"{path}: a {suffix} file is not a source. Give a table saved as .csv, .tsv or .xlsx; "
            "features as .arff, .mat or .data; or the root folder of photos, VOC or COCO."
        )
    table = open_bag_table(path, options)
    if feature_table.is_headerless_features(table):
        allow_only(options, f"{path}, which has no header", *joining(options))
        return feature_table.read_headerless_features(table, options, need_labels)
    if options.view_columns:
        allow_only(options, "a table read by --view_columns", "view_columns", *JOIN_OPTIONS)
    else:
        allow_only(options, f"the table {path}", *TABLE_OPTIONS)
    if feature_table.has_feature_columns(table, options):
        return feature_table.read_feature_table(table, options, need_labels)
    return with_arrays_loaded(read_manifest(table, options, need_labels))
