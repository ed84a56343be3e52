"""Everything below a source's folder, listed once, so that a reader can say what it left."""

import os
from collections.abc import Callable, Container
from pathlib import Path

from tf_records.bag import LeftOut
from tf_records.errors import InputError
from tf_records.storage import is_litter

Parts = tuple[str, ...]
"""A path from the source's folder."""

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".jsonl")
_PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".tif", ".tiff", ".bmp"),
}
_COMPANION_SUFFIXES = {
    *(*TABLE_SUFFIXES, ".xls", ".ods", ".txt", ".md", ".pdf", ".doc", ".docx", ".rtf", ".pptx"),
    *(".json", ".xml", ".yaml", ".yml", ".ini", ".log", ".names", ".cache", ".db", ".html"),
    *(".py", ".ipynb", ".sh", ".zip", ".tar", ".gz", ".7z", ".rar", ".eml", ".msg", ".lnk"),
    *(".aae", ".xmp", ".mov", ".mp4", ".m4v", ".avi", ".mkv", ".webm", ".3gp"),
}


def suffix(parts: Parts) -> str:
    return os.path.splitext(parts[-1])[1].lower()


def stem(parts: Parts) -> str:
    return os.path.splitext(parts[-1])[0]


def is_named_as_photo(parts: Parts) -> bool:
    return suffix(parts) in _PHOTO_SUFFIXES


def may_be_photo(parts: Parts) -> bool:
    """Any unknown extension may, so that a wrong or missing one loses nothing."""
    return suffix(parts) not in _COMPANION_SUFFIXES


class FolderTree:
    """The files and folders below `root`, in order, without what operating systems leave."""

    def __init__(self, root: Path, deepest: int = 12) -> None:
        self._deepest = deepest
        self.root = root.absolute()
        self.name = os.path.basename(os.path.abspath(root))
        self.files: list[Parts] = []
        self.folders: list[Parts] = []
        self.empty_folders: list[Parts] = []
        self.unopened: dict[Parts, str] = {}
        """Each folder that could not be listed, and why."""
        self._hidden: list[LeftOut] = []
        self._list((), (os.path.realpath(root),))
        if () in self.unopened:
            raise InputError(f"{root} {self.unopened[()]}. Check the path and its permissions.")

    def path(self, parts: Parts) -> str:
        return os.path.join(self.root, *parts)

    def left_out(self, kind: str, parts: Parts, reason: str) -> LeftOut:
        return LeftOut(kind, "/".join(parts), self.name, reason)

    def unused(self, used: Container[Parts], why_photo: Callable[[Parts], str]) -> list[LeftOut]:
        """Every file and empty folder that is not in `used`."""
        files = [
            self.left_out("photo", parts, why_photo(parts))
            if is_named_as_photo(parts)
            else self.left_out("file", parts, f"not a photo ({suffix(parts) or 'no extension'})")
            for parts in self.files
            if parts not in used
        ]
        folders = dict.fromkeys(self.empty_folders, "empty") | self.unopened
        return [
            *files,
            *(self.left_out("folder", f, why) for f, why in folders.items() if f not in used),
            *self._hidden,
        ]

    def _list(self, folder: Parts, real_paths: tuple[str, ...]) -> None:
        """`real_paths` are those of this folder and the ones above it, with links followed."""
        if len(folder) > self._deepest:
            self.unopened[folder] = f"lies more than {self._deepest} folders deep"
            return
        if real_paths[-1] in real_paths[:-1]:
            self.unopened[folder] = "is a link to a folder that holds it"
            return
        try:
            with os.scandir(self.path(folder)) as listed:
                entries = sorted((entry.name, entry.is_dir()) for entry in listed)
        except OSError as error:
            self.unopened[folder] = f"can't be read: {error.strerror}"
            return
        found_before = len(self.files) + len(self.folders)
        for name, is_folder in entries:
            parts = (*folder, name)
            if is_litter(name):
                continue
            if name.startswith("."):
                if is_folder or is_named_as_photo(parts):
                    kind = "folder" if is_folder else "photo"
                    self._hidden.append(self.left_out(kind, parts, "hidden"))
            elif is_folder:
                self.folders.append(parts)
                real_path = os.path.join(real_paths[-1], name)
                if os.path.islink(real_path):
                    real_path = os.path.realpath(real_path)
                self._list(parts, (*real_paths, real_path))
            else:
                self.files.append(parts)
        if folder and len(self.files) + len(self.folders) == found_before:
            self.empty_folders.append(folder)
