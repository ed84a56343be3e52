"""Lists everything below a source's folder once, so that a reader can say what it left out."""

import os
from collections.abc import Callable, Container
from functools import cached_property
from pathlib import Path

from tf_records.bag import LeftOut
from tf_records.errors import InputError
from tf_records.storage import is_litter

TreePath = tuple[str, ...]
"""The names that lead from a tree's root to a file or folder: `("train", "dent", "1.jpg")`."""

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".jsonl")
_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".tif", ".tiff", ".bmp"),
}
# The files that often lie among photos, and are surely none.
_NON_PHOTO_SUFFIXES = {
    *(*TABLE_SUFFIXES, ".xls", ".ods", ".txt", ".md", ".pdf", ".doc", ".docx", ".rtf", ".pptx"),
    *(".json", ".xml", ".yaml", ".yml", ".ini", ".log", ".names", ".cache", ".db", ".html"),
    *(".py", ".ipynb", ".sh", ".zip", ".tar", ".gz", ".7z", ".rar", ".eml", ".msg", ".lnk"),
    *(".aae", ".xmp", ".mov", ".mp4", ".m4v", ".avi", ".mkv", ".webm", ".3gp"),
}


def suffix(file: TreePath) -> str:
    """Returns the file's extension in lower case, with its dot."""
    return os.path.splitext(file[-1])[1].lower()


def stem(file: TreePath) -> str:
    """Returns the file's name without its extension."""
    return os.path.splitext(file[-1])[0]


def is_named_as_photo(file: TreePath) -> bool:
    """Whether the file has the extension of a photo format."""
    return suffix(file) in _PHOTO_SUFFIXES


def may_be_photo(file: TreePath) -> bool:
    """Whether its extension is a photo's or unknown, so that a misnamed photo is not lost."""
    return suffix(file) not in _NON_PHOTO_SUFFIXES


class FolderTree:
    """The files and folders below `root`, sorted, without hidden ones or systems' litter.

    Attributes:
        name: The name of the root folder.
        files: Every file, at any depth.
        folders: Every folder but the root.
        unopened: The reason for each folder that was not listed, worded to follow its path in
            a message: "lies more than 12 folders deep".
    """

    def __init__(self, root: Path, deepest: int = 12) -> None:
        """Lists `root`, and the folders down to `deepest` levels below it."""
        self.root = root.absolute()
        self.name = os.path.basename(os.path.abspath(root))
        self.files: list[TreePath] = []
        self.folders: list[TreePath] = []
        self.unopened: dict[TreePath, str] = {}
        self._deepest = deepest
        self._empty_folders: list[TreePath] = []
        self._hidden: list[LeftOut] = []
        self._walk((), os.path.realpath(root), real_parents=())
        if () in self.unopened:
            raise InputError(f"{root} {self.unopened[()]}. Check the path and its permissions.")

    @cached_property
    def photos(self) -> list[TreePath]:
        """Returns the files that have the extension of a photo format."""
        return [file for file in self.files if is_named_as_photo(file)]

    def path(self, entry: TreePath) -> str:
        """Returns the absolute path of a file or folder."""
        return os.path.join(self.root, *entry)

    def left_out(self, kind: str, entry: TreePath, reason: str) -> LeftOut:
        """Returns the notice that a file or folder was left out."""
        return LeftOut(kind, "/".join(entry), self.name, reason)

    def list_unused(
        self, used: Container[TreePath], reason_for_photo: Callable[[TreePath], str]
    ) -> list[LeftOut]:
        """Returns a notice for each file, and each empty or unopened folder, that is not `used`.

        Hidden photos and folders come last.
        """
        unused = []
        for file in self.files:
            if file in used:
                continue
            if is_named_as_photo(file):
                unused.append(self.left_out("photo", file, reason_for_photo(file)))
            else:
                extension = suffix(file) or "no extension"
                unused.append(self.left_out("file", file, f"not a photo ({extension})"))
        folder_reasons = dict.fromkeys(self._empty_folders, "empty") | self.unopened
        for folder, reason in folder_reasons.items():
            if folder not in used:
                unused.append(self.left_out("folder", folder, reason))
        return unused + self._hidden

    def _walk(self, folder: TreePath, real_path: str, real_parents: tuple[str, ...]) -> None:
        """Adds all that is below `folder` to the tree.

        `real_path` and `real_parents` are where it and the folders above it lie once links are
        followed. They show when a link leads round in a circle.
        """
        if len(folder) > self._deepest:
            self.unopened[folder] = f"lies more than {self._deepest} folders deep"
            return
        if real_path in real_parents:
            self.unopened[folder] = "is a link to a folder that holds it"
            return
        try:
            with os.scandir(self.path(folder)) as entries:
                children = sorted((entry.name, entry.is_dir()) for entry in entries)
        except OSError as error:
            self.unopened[folder] = f"can't be read: {error.strerror}"
            return

        is_empty = True
        for name, is_folder in children:
            child = (*folder, name)
            if is_litter(name):
                continue
            if name.startswith("."):
                if is_folder or is_named_as_photo(child):
                    kind = "folder" if is_folder else "photo"
                    self._hidden.append(self.left_out(kind, child, "hidden"))
                continue
            is_empty = False
            if is_folder:
                self.folders.append(child)
                real_child = os.path.join(real_path, name)
                if os.path.islink(real_child):
                    real_child = os.path.realpath(real_child)
                self._walk(child, real_child, (*real_parents, real_path))
            else:
                self.files.append(child)
        if folder and is_empty:
            self._empty_folders.append(folder)
