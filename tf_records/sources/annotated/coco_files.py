"""Finds COCO's JSON files and their photos, wherever a labelling tool puts them."""

import mmap
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tf_records.bag import Split
from tf_records.sources.folders.folder_names import is_container, split_mentioned, split_of_folders
from tf_records.sources.folders.tree import FolderTree, TreePath, stem, suffix
from tf_records.tables.cells import compose_accents
from tf_records.user_files import absolute_path

_INSTANCES_PREFIX = "instances_"
_PREFIXES_OF_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_ROBOFLOW_FILE = "_annotations.coco.json"
_DEEPEST_FOLDER_SEARCHED = 3
_PHOTOS_SAMPLED = 20


@dataclass(frozen=True)
class CocoFile:
    """A JSON file of images and boxes, which holds one part of a data set."""

    path: TreePath
    part_name: str
    """What that part is called, such as `train2017` or `export/valid`."""

    @property
    def base_folder(self) -> TreePath:
        """Returns the folder that its photos are usually in or below."""
        return _base_folder(self.path)

    @property
    def title(self) -> str:
        """Returns what messages call the file: its path, or its name where that is enough."""
        return "/".join(self.path) if self.base_folder else self.path[-1]

    @property
    def split(self) -> Split | None:
        """Returns the innermost split that the part's name mentions."""
        for name in reversed(self.part_name.split("/")):
            if split := split_mentioned(name):
                return split
        return None

    @property
    def captions_path(self) -> TreePath:
        """Returns where its captions would be: captions_X.json beside instances_X.json."""
        ending = self.path[-1].removeprefix(_INSTANCES_PREFIX)
        return (*self.path[:-1], f"captions_{ending}")


def _base_folder(file: TreePath) -> TreePath:
    """Returns a file's folder, or the one above if that is only called `annotations` or such."""
    folder = file[:-1]
    if folder and is_container(folder[-1]):
        return folder[:-1]
    return folder


def is_coco(path: Path | str) -> bool:
    """Whether a file's text holds COCO's keys.

    The file is searched and not parsed. So a damaged COCO file still goes to the COCO reader, whose
    error says what is wrong with it.
    """
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return all(text.find(key) >= 0 for key in (b'"images"', b'"file_name"'))
    except (OSError, ValueError):  # An empty file can't be mapped.
        return False


def find_coco_by_name(tree: FolderTree) -> list[CocoFile]:
    """Returns the files annotations/instances_*.json, or else Roboflow's in each subfolder."""
    official = []
    roboflow = []
    for file in tree.files:
        if len(file) != 2 or suffix(file) != ".json":
            continue
        folder, name = file
        if folder.lower() == "annotations" and name.startswith(_INSTANCES_PREFIX):
            official.append(file)
        elif name == _ROBOFLOW_FILE:
            roboflow.append(file)
    return describe_coco_files(official or roboflow)


def find_coco_by_content(tree: FolderTree) -> list[CocoFile]:
    """Returns COCO files of any name, as Label Studio's result.json or FiftyOne's labels.json."""
    found = []
    for file in tree.files:
        if suffix(file) != ".json" or len(file[:-1]) > _DEEPEST_FOLDER_SEARCHED:
            continue
        if not file[-1].startswith(_PREFIXES_OF_OTHER_TASKS) and is_coco(tree.path(file)):
            found.append(file)
    return describe_coco_files(found)


def describe_coco_files(paths: Sequence[TreePath]) -> list[CocoFile]:
    """Returns a `CocoFile` for each path: those for training first, and those of no split last.

    A part is named after its file: annotations/instances_val2017.json gives `val2017`. But a file
    that is alone in its base folder, and has no split in its own name, is named after that folder:
    valid/_annotations.coco.json gives `valid`.
    """
    file_counts = Counter(map(_base_folder, paths))
    files = []
    for path in paths:
        folder = _base_folder(path)
        short_name = stem(path).removeprefix(_INSTANCES_PREFIX)
        if folder and file_counts[folder] == 1 and not split_mentioned(short_name):
            part_name = "/".join(folder)
        else:
            part_name = "/".join((*folder, short_name))
        files.append(CocoFile(path, part_name))
    return sorted(files, key=lambda file: (file.split != "train", file.split is None))


def locate_photos(tree: FolderTree, file: CocoFile, file_names: list[str]) -> list[str]:
    """Returns the absolute path of each `file_name` of a COCO file, whether or not it exists.

    The names are taken to start from the folder that holds the most of them. But a name may be a
    path or a URL on the machine where the photo was labelled, and is then sought by its last part.
    """
    folder = _find_photo_folder(tree, file, file_names)
    paths = [absolute_path(folder, name) for name in file_names]
    parents = {os.path.dirname(path) for path in paths}
    if _count_found(folder, file_names):
        # Some names lead to files, so this is the right folder. A photo is sought elsewhere only if
        # its own subfolder does not exist.
        doubtful_parents = {parent for parent in parents if not os.path.isdir(parent)}
    else:
        doubtful_parents = parents
    if not doubtful_parents:
        return paths

    path_by_bare_name = _match_bare_names(tree, file, file_names)
    located = []
    for name, path in zip(file_names, paths, strict=True):
        if os.path.dirname(path) in doubtful_parents and not os.path.isfile(path):
            path = path_by_bare_name.get(_bare_name(name), path)
        located.append(path)
    return located


def _find_photo_folder(tree: FolderTree, file: CocoFile, file_names: list[str]) -> str:
    """Returns the absolute path of the folder from which the most `file_names` lead to a file.

    Only the first few names are tried. It looks in the usual folders, and in the others only if
    those hold none. The earlier folder wins a tie.
    """
    base = file.base_folder
    part = file.part_name.rpartition("/")[2]
    usual_folders = [
        (*base, part),
        (*base, "images", part),
        (*base, "images"),
        base,
        file.path[:-1],
        ("images", part),
        ("images",),
        (),
    ]

    def best_of(folders: list[TreePath]) -> str:
        return max(map(tree.path, folders), key=lambda folder: _count_found(folder, file_names))

    best = best_of(usual_folders)
    if _count_found(best, file_names):
        return best
    other_folders = [folder for folder in tree.folders if _may_hold_photos_of(file, folder)]
    return best_of(usual_folders + other_folders)


def _count_found(folder: str, file_names: list[str]) -> int:
    """Returns how many of the first few names lead from `folder` to a file."""
    sample = file_names[:_PHOTOS_SAMPLED]
    return sum(os.path.isfile(absolute_path(folder, name)) for name in sample)


def _match_bare_names(tree: FolderTree, file: CocoFile, file_names: list[str]) -> dict[str, str]:
    """Returns photos' paths by their bare names, which are their file names without folders.

    A name is included only if exactly one of the `file_names`, and one photo on disk, has it.
    """
    paths_by_bare_name = defaultdict(list)
    for photo in tree.photos:
        if _may_hold_photos_of(file, photo[:-1]):
            paths_by_bare_name[_bare_name(photo[-1])].append(tree.path(photo))
    image_counts = Counter(map(_bare_name, file_names))
    return {
        name: paths[0]
        for name, paths in paths_by_bare_name.items()
        if len(paths) == 1 and image_counts[name] == 1
    }


def _may_hold_photos_of(file: CocoFile, folder: TreePath) -> bool:
    """Whether a folder may be searched for the photos of a COCO file.

    If both are named after splits, those must be the same, since another split may have another
    photo of the same name. Otherwise the folder must be in or below the file's base folder.
    """
    folder_split = split_of_folders(folder)
    if folder_split and file.split:
        return folder_split == file.split
    return folder[: len(file.base_folder)] == file.base_folder


def _bare_name(file_name: str) -> str:
    """Returns the last part of a path, or of a URL such as Label Studio's /files/?d=a%20b.jpg."""
    return compose_accents(re.split(r"[/\\]|\?d=", unquote(file_name))[-1])
