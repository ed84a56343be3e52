"""Recognises a source's format and hands it to that format's reader."""

import os
from pathlib import Path

from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.sources.coco import find_coco_files, read_coco
from tf_records.sources.file_formats import read_file
from tf_records.sources.folders import read_folders
from tf_records.sources.npy import with_arrays_loaded
from tf_records.sources.options import SourceOptions
from tf_records.sources.proposals import with_proposals
from tf_records.sources.usable_flags import allow_only, joining
from tf_records.sources.voc import find_voc_folder, read_voc

_TFDS_PREFIX = "tfds:"


def read_any_format(source: str, options: SourceOptions, need_labels: bool) -> Source:
    path = Path(source).expanduser()
    if source.startswith(_TFDS_PREFIX):
        allow_only(options, source)
        from tf_records.sources.tfds_sets import read_tfds  # the one reader that needs TensorFlow

        result = read_tfds(source.removeprefix(_TFDS_PREFIX), need_labels)
    elif not source or not os.path.exists(path):
        raise InputError(
            f"The source {source!r} does not exist. Give the path of a table, a feature file or "
            f"a folder, or {_TFDS_PREFIX}NAME."
        )
    elif path.is_dir():
        result = _read_folder(path, options, need_labels)
    else:
        result = read_file(path, options, need_labels)
    if options.proposals:
        return with_proposals(result, Path(options.proposals).expanduser())
    return result


def _read_folder(root: Path, options: SourceOptions, need_labels: bool) -> Source:
    if not options.folder_layout:
        if (root / "manifest.csv").is_file():
            return read_file(root / "manifest.csv", options, need_labels)
        if coco_files := find_coco_files(root):
            allow_only(options, f"the COCO folder {root}")
            return read_coco(root, coco_files, need_labels)
        if voc_folder := find_voc_folder(root):
            allow_only(options, f"the VOC folder {root}")
            return read_voc(voc_folder, need_labels)
    allow_only(options, f"the folder of photos {root}", "folder_layout", *joining(options))
    return with_arrays_loaded(read_folders(root, options, need_labels))
