"""VOC's lists of images, which say what is in each split."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tf_records import limits
from tf_records.bag import SPLITS, LeftOut, Split
from tf_records.errors import InputError
from tf_records.sources.annotated.voc_files import image_key
from tf_records.sources.folders.folder_names import split_mentioned, split_named
from tf_records.sources.folders.tree import FolderTree, Parts, stem, suffix
from tf_records.user_files import open_text

_MARKED_LINE = re.compile(r"(.+?)\s+(-1|0|1)")


@dataclass(frozen=True, slots=True)
class Listed:
    split: Split
    part: str
    """The list's name without any class: `val` for val.txt and dent_val.txt."""
    is_of_one_class: bool
    where: str


@dataclass(frozen=True)
class _List:
    file: Parts
    part: str
    label: str
    """Blank unless it is one class's list."""
    lines: list[tuple[int, str, bool]]
    """The line's number, its image's key, and whether it is marked as showing the class."""

    @property
    def split(self) -> Split | None:
        return split_mentioned(self.part)


class ImageLists:
    """Whole lists decide. Those of one class, such as dent_val.txt, place what they leave open."""

    def __init__(self, tree: FolderTree, keys: Collection[str]) -> None:
        self.images: dict[str, Listed] = {}
        self.marks: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """The classes that lists give each image, and where."""
        self.notes: list[str] = []
        self.left_out: list[LeftOut] = []
        self._tree, self._keys = tree, keys
        counts = Counter(key.rpartition("/")[2] for key in keys)
        self._by_name = {name: key for key in keys if counts[name := key.rpartition("/")[2]] == 1}
        lists = self._find_lists()
        self.files = [found.file for found in lists]
        with_splits = sorted((found for found in lists if found.split), key=_precedence)
        settled: set[str] = set()
        for found in with_splits:
            if not found.label and not _is_union(found.part):
                settled.update(key for _, key, _ in found.lines)
            self._place(found, settled if found.label else ())
        for found in lists:
            self._take_marks(found)
            if not found.split:
                self._pass_over(found, has_splits=bool(with_splits))

    def _find_lists(self) -> list[_List]:
        texts = [parts for parts in self._tree.files if suffix(parts) == ".txt"]
        if main := [parts for parts in texts if _folders(parts)[-2:] == ["imagesets", "main"]]:
            return [self._read(parts, parts[:-3]) for parts in main]
        elsewhere = (
            self._read(parts, ())
            for parts in texts
            if split_named(stem(parts)) and "imagesets" not in _folders(parts)[:-1]
        )
        return [found for found in elsewhere if any(key in self._keys for _, key, _ in found.lines)]

    def _read(self, file: Parts, base: Parts) -> _List:
        with open_text(Path(self._tree.path(file)), limits.MAX_TABLE_BYTES) as opened:
            texts = {at: line.strip() for at, line in enumerate(opened, start=1) if line.strip()}
        marked = {at: match for at in texts if (match := _MARKED_LINE.fullmatch(texts[at]))}
        # "scan 1" may be an image's name.
        if len(marked) < len(texts) or all(
            self._key(base, t) in self._keys for t in texts.values()
        ):
            lines = [(at, self._key(base, text), False) for at, text in texts.items()]
            return _List(file, stem(file), "", lines)
        label, _, part = stem(file).rpartition("_")
        lines = [(at, self._key(base, match[1]), match[2] == "1") for at, match in marked.items()]
        return _List(file, part, label, lines)

    def _key(self, base: Parts, typed: str) -> str:
        """Tools write an image's id, its file name, or its path on another machine."""
        parts = tuple(typed.strip('"').replace("\\", "/").split("/"))
        key = image_key((*base, *parts))
        if key in self._keys:
            return key
        endings = (image_key(parts[start:]) for start in range(len(parts)))
        known = next((ending for ending in endings if ending in self._keys), None)
        return known or self._by_name.get(image_key(parts[-1:]), key)

    def _place(self, found: _List, settled: Collection[str]) -> None:
        assert found.split
        for number, key, _ in found.lines:
            where = f"{found.file[-1]}, line {number}"
            listed = Listed(found.split, found.part, bool(found.label), where)
            first = self.images.setdefault(key, listed)
            if first.split == listed.split or (_is_union(found.part) and first.split != "test"):
                continue
            if key not in settled:
                raise InputError(
                    f"{listed.where}: image {key.rpartition('/')[2]!r} is also in {first.where}. "
                    "Keep it in one split."
                )
            reason = "a list of all classes puts the image in another split"
            self.left_out.append(LeftOut("line", key, listed.where, reason))

    def _take_marks(self, found: _List) -> None:
        for number, key, is_marked in found.lines:
            if is_marked and found.label:
                self.marks[key].setdefault(found.label, f"{found.file[-1]}, line {number}")

    def _pass_over(self, found: _List, has_splits: bool) -> None:
        if has_splits:
            reason = "its name is not that of a split"
            self.left_out.append(self._tree.left_out("list", found.file, reason))
        elif not found.label:
            self.notes.append(f"{found.file[-1]}: names no split, so every image is read.")
            self.left_out += [
                LeftOut("line", key, f"{found.file[-1]}, line {number}", "there is no such image")
                for number, key, _ in found.lines
                if key not in self._keys
            ]


def _folders(parts: Parts) -> list[str]:
    return [name.casefold() for name in parts[:-1]]


def _is_union(part: str) -> bool:
    """Whether it lists training and validation together."""
    return "trainval" in re.sub("[^a-z]", "", part.casefold())


def _precedence(found: _List) -> tuple[bool, bool, int]:
    return _is_union(found.part), bool(found.label), SPLITS.index(found.split or "train")
