"""Reads VOC's lists of images, which say what is in each split.

A whole list, such as train.txt, has an image a line. A class's list, such as dent_train.txt, adds
a mark to each: 1 if the image shows the class, -1 if not, and 0 if only as a difficult object.
Images are known by their `image_key`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tf_records import limits
from tf_records.bag import SPLITS, LeftOut, Split
from tf_records.errors import InputError
from tf_records.sources.annotated.voc_files import image_id, image_key
from tf_records.sources.folders.folder_names import split_mentioned, split_named
from tf_records.sources.folders.tree import FolderTree, TreePath, stem, suffix
from tf_records.user_files import open_text

_MARKED_LINE = re.compile(r"(?P<image>.+?)\s+(?P<mark>-1|0|1)")


class _Line(NamedTuple):
    """One line of a list."""

    number: int
    key: str
    shows_class: bool = False


@dataclass(frozen=True)
class _ImageList:
    """One list's file."""

    file: TreePath
    part_name: str
    """Its name without any class: `val` for val.txt and dent_val.txt."""
    label: str
    """The class that it is about. It is blank for a whole list."""
    lines: list[_Line]

    @property
    def split(self) -> Split | None:
        return split_mentioned(self.part_name)

    @property
    def is_trainval(self) -> bool:
        """Whether it lists the training and the validation images together."""
        return "trainval" in re.sub("[^a-z]", "", self.part_name.casefold())

    def where(self, line: _Line) -> str:
        return f"{self.file[-1]}, line {line.number}"


@dataclass(frozen=True, slots=True)
class Placement:
    """The split that a list puts an image in, and which list that is."""

    split: Split
    part_name: str
    """The list's name without any class: `val` for val.txt and dent_val.txt."""
    is_from_class_list: bool
    where: str


class ImageLists:
    """All that a tree's lists say. Whole lists decide, and classes' lists place the other images.

    Attributes:
        placements: The placement of each image that is in some split's list.
        marked_labels: For each image, the classes that lists say it shows, and where they say so.
        files: The lists' files.
    """

    def __init__(self, tree: FolderTree, known_keys: Collection[str]) -> None:
        """Reads the tree's lists. `known_keys` are those of its photos and XML files."""
        self.placements: dict[str, Placement] = {}
        self.marked_labels: dict[str, dict[str, str]] = defaultdict(dict)
        self.notes: list[str] = []
        self.left_out: list[LeftOut] = []
        lists = _ListReader(tree, known_keys).read_all()
        self.files = [image_list.file for image_list in lists]

        split_lists = [image_list for image_list in lists if image_list.split]
        in_whole_lists: set[str] = set()
        for image_list in sorted(split_lists, key=_reading_order):
            if not image_list.label and not image_list.is_trainval:
                in_whole_lists.update(line.key for line in image_list.lines)
            self._place_images(image_list, in_whole_lists)

        for image_list in lists:
            self._take_marks(image_list)
            if image_list.split:
                continue
            if split_lists:
                reason = "its name is not that of a split"
                self.left_out.append(tree.left_out("list", image_list.file, reason))
            elif not image_list.label:
                self._note_list_without_split(image_list, known_keys)

    def _place_images(self, image_list: _ImageList, in_whole_lists: Collection[str]) -> None:
        """Puts a list's images in its split, and refuses one that is in another split already.

        Two conflicts are let pass. A trainval list repeats the validation images, which stay where
        they are. And if a class's list disagrees about one of the images `in_whole_lists`, the
        whole list wins, and the line is left out.
        """
        split = image_list.split
        assert split
        is_class_list = bool(image_list.label)
        for line in image_list.lines:
            where = image_list.where(line)
            placement = Placement(split, image_list.part_name, is_class_list, where)
            first = self.placements.setdefault(line.key, placement)
            if first.split == split or (image_list.is_trainval and first.split != "test"):
                continue
            if not is_class_list or line.key not in in_whole_lists:
                raise InputError(
                    f"{where}: image {image_id(line.key)!r} is also in {first.where}. "
                    "Keep it in one split."
                )
            reason = "a list of all classes puts the image in another split"
            self.left_out.append(LeftOut("line", line.key, where, reason))

    def _take_marks(self, image_list: _ImageList) -> None:
        """Records the images that a class's list marks as showing its class."""
        for line in image_list.lines:
            if image_list.label and line.shows_class:
                self.marked_labels[line.key].setdefault(image_list.label, image_list.where(line))

    def _note_list_without_split(self, image_list: _ImageList, known_keys: Collection[str]) -> None:
        """Notes that a list such as CVAT's default.txt names no split, and so is not used.

        Its lines that match no image are still reported as left out.
        """
        self.notes.append(f"{image_list.file[-1]}: names no split, so every image is read.")
        for line in image_list.lines:
            if line.key not in known_keys:
                where = image_list.where(line)
                self.left_out.append(LeftOut("line", line.key, where, "there is no such image"))


def _reading_order(image_list: _ImageList) -> tuple[bool, bool, int]:
    """Returns a sort key: trainval lists last, whole lists before classes', and then by split.

    The first list to place an image decides its split, so this is their order of precedence.
    """
    return image_list.is_trainval, bool(image_list.label), SPLITS.index(image_list.split or "train")


class _ListReader:
    """Finds a tree's lists, and works out which image each line means."""

    def __init__(self, tree: FolderTree, known_keys: Collection[str]) -> None:
        self._tree = tree
        self._known_keys = known_keys
        id_counts = Counter(map(image_id, known_keys))
        self._key_by_unique_id = {
            image_id(key): key for key in known_keys if id_counts[image_id(key)] == 1
        }

    def read_all(self) -> list[_ImageList]:
        """Returns the lists in ImageSets/Main, or else any such as train.txt that name an image."""
        text_files = [file for file in self._tree.files if suffix(file) == ".txt"]
        main_lists = [
            self._read(file, devkit=file[:-3])
            for file in text_files
            if _folder_names(file)[-2:] == ["imagesets", "main"]
        ]
        if main_lists:
            return main_lists

        other_lists = []
        for file in text_files:
            # The other subfolders of ImageSets are for other tasks, such as segmentation.
            is_for_other_task = "imagesets" in _folder_names(file)[:-1]
            if split_named(stem(file)) and not is_for_other_task:
                image_list = self._read(file, devkit=())
                if any(line.key in self._known_keys for line in image_list.lines):
                    other_lists.append(image_list)
        return other_lists

    def _read(self, file: TreePath, devkit: TreePath) -> _ImageList:
        """Reads a list, and works out whether it is a whole list or a class's.

        It is a class's if every line ends in a mark, unless every line is an image's name as it
        stands. `devkit` is the folder that its images' names start from.
        """
        texts: dict[int, str] = {}
        with open_text(Path(self._tree.path(file)), limits.MAX_TABLE_BYTES) as opened:
            for number, text in enumerate(opened, start=1):
                if text.strip():
                    texts[number] = text.strip()
        marked = {}
        for number, text in texts.items():
            if match := _MARKED_LINE.fullmatch(text):
                marked[number] = match
        is_class_list = len(marked) == len(texts)
        if is_class_list:
            # "scan 1" may be an image's name.
            keys_of_whole_lines = (self._key_of(text, devkit) for text in texts.values())
            is_class_list = any(key not in self._known_keys for key in keys_of_whole_lines)

        if not is_class_list:
            lines = [_Line(number, self._key_of(text, devkit)) for number, text in texts.items()]
            return _ImageList(file, part_name=stem(file), label="", lines=lines)
        lines = [
            _Line(number, self._key_of(match["image"], devkit), shows_class=match["mark"] == "1")
            for number, match in marked.items()
        ]
        label, _, part_name = stem(file).rpartition("_")
        return _ImageList(file, part_name, label, lines)

    def _key_of(self, text: str, devkit: TreePath) -> str:
        """Returns the key of the image that a line means, even if there is no such image.

        Tools write an image's id, its file name, or its path on another machine. So it tries the
        text as a path in the `devkit` folder, then ever shorter endings of it, and then its last
        part as an id that only one image has.
        """
        path = tuple(text.strip('"').replace("\\", "/").split("/"))
        key_in_devkit = image_key((*devkit, *path))
        if key_in_devkit in self._known_keys:
            return key_in_devkit
        for start in range(len(path)):
            key_of_ending = image_key(path[start:])
            if key_of_ending in self._known_keys:
                return key_of_ending
        return self._key_by_unique_id.get(image_key(path[-1:]), key_in_devkit)


def _folder_names(file: TreePath) -> list[str]:
    """Returns the names of the folders above a file, in lower case."""
    return [name.casefold() for name in file[:-1]]
