"""Finds COCO's JSON files and their photos, wherever a labelling tool puts them."""

import mmap
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tf_records.bag import Split
from tf_records.sources.folders.folder_names import is_container, split_mentioned, split_of_folders
from tf_records.sources.folders.tree import FolderTree, Parts, is_named_as_photo, stem, suffix
from tf_records.user_files import absolute_path

_INSTANCES = "instances_"
_ROBOFLOW_FILE = "_annotations.coco.json"
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_DEEPEST = 3
_PHOTOS_TRIED = 20


@dataclass(frozen=True)
class CocoFile:
    instances: Parts
    name: str
    """Of the part of the data that it holds, such as `train2017`."""

    @property
    def title(self) -> str:
        return "/".join(self.instances) if self.base else self.instances[-1]

    @property
    def split(self) -> Split | None:
        return next(filter(None, map(split_mentioned, reversed(self.name.split("/")))), None)

    @property
    def captions(self) -> Parts:
        part = self.instances[-1].removeprefix(_INSTANCES)
        return (*self.instances[:-1], f"captions_{part}")

    @property
    def base(self) -> Parts:
        """The folder that its photos are usually in or below."""
        return _base(self.instances)


def _base(file: Parts) -> Parts:
    return file[:-2] if len(file) > 1 and is_container(file[-2]) else file[:-1]


def is_coco(path: Path | str) -> bool:
    """Judged without parsing, so that a damaged file is explained as COCO."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return all(text.find(key) >= 0 for key in (b'"images"', b'"file_name"'))
    except (OSError, ValueError):  # An empty file can't be mapped.
        return False


def named_coco_files(tree: FolderTree) -> list[CocoFile]:
    """Those with the names that only COCO has."""
    files = [parts for parts in tree.files if len(parts) == 2 and suffix(parts) == ".json"]
    official = [f for f in files if f[0].lower() == "annotations" and f[1].startswith(_INSTANCES)]
    return as_parts(official or [parts for parts in files if parts[1] == _ROBOFLOW_FILE])


def other_coco_files(tree: FolderTree) -> list[CocoFile]:
    """Those of any name, such as Label Studio's result.json and FiftyOne's labels.json."""
    return as_parts(
        [
            parts
            for parts in tree.files
            if len(parts) <= _DEEPEST + 1
            and suffix(parts) == ".json"
            and not parts[-1].startswith(_OTHER_TASKS)
            and is_coco(tree.path(parts))
        ]
    )


def as_parts(files: Sequence[Parts]) -> list[CocoFile]:
    """Training parts come first, and those with no split last."""
    in_base = Counter(map(_base, files))

    def part_name(file: Parts) -> str:
        base, own = _base(file), stem(file).removeprefix(_INSTANCES)
        is_named_by_folder = base and in_base[base] == 1 and not split_mentioned(own)
        return "/".join(base if is_named_by_folder else (*base, own))

    parts = (CocoFile(file, part_name(file)) for file in files)
    return sorted(parts, key=lambda part: (part.split != "train", part.split is None))


def locate_photos(tree: FolderTree, file: CocoFile, names: list[str]) -> list[str]:
    """The path of each `file_name`, which may be one on the machine where it was labelled."""
    base, own = file.base, file.name.rpartition("/")[2]
    usual = [(*base, own), (*base, "images", own), (*base, "images"), base, file.instances[:-1]]
    usual += [("images", own), ("images",), ()]
    folder, found = _best_folder(tree, usual, names)
    if not found:
        others = [folder for folder in tree.folders if _may_serve(folder, file)]
        folder, found = _best_folder(tree, [*usual, *others], names)
    paths = [absolute_path(folder, name) for name in names]
    # A photo that is missing from a folder that exists is only missing.
    folders = {os.path.dirname(path) for path in paths}
    lost = {folder for folder in folders if not found or not os.path.isdir(folder)}
    if not lost:
        return paths
    by_name = defaultdict(list)
    for parts in tree.files:
        if is_named_as_photo(parts) and _may_serve(parts[:-1], file):
            by_name[_bare_name(parts[-1])].append(tree.path(parts))
    wanted = Counter(map(_bare_name, names))
    for index, name in enumerate(map(_bare_name, names)):
        if os.path.dirname(paths[index]) in lost and wanted[name] == len(by_name[name]) == 1:
            paths[index] = paths[index] if os.path.isfile(paths[index]) else by_name[name][0]
    return paths


def _best_folder(tree: FolderTree, choices: list[Parts], names: list[str]) -> tuple[str, int]:
    """The first of those that hold most of the first photos, and how many it holds."""

    def held(folder: str) -> int:
        return sum(os.path.isfile(absolute_path(folder, name)) for name in names[:_PHOTOS_TRIED])

    best = max(map(tree.path, choices), key=held)
    return best, held(best)


def _may_serve(folder: Parts, file: CocoFile) -> bool:
    """Another split may have another photo of the same name."""
    split = split_of_folders(folder)
    is_below = folder[: len(file.base)] == file.base
    return split == file.split if split and file.split else is_below


def _bare_name(typed: str) -> str:
    return unicodedata.normalize("NFC", re.split(r"[/\\]|\?d=", unquote(typed))[-1])
