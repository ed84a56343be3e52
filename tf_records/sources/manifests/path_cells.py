"""The photos that a table's cell names."""

import os
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from tf_records.bag import Photo
from tf_records.errors import InputError
from tf_records.sources.files import absolute_path
from tf_records.sources.folders.tree import FolderTree, is_named_as_photo, stem
from tf_records.sources.manifests.photo_cells import photo_bytes
from tf_records.sources.names import listing
from tf_records.tables.cells import Link, as_shown, list_items
from tf_records.tables.table import Table

_EXTENSION = r"\.(?:jpe?g|jfif|png|gif|bmp|tiff?|webp|hei[cf]|avif|npy)"
PHOTO_EXTENSION = re.compile(_EXTENSION + "$", re.IGNORECASE)
# Only after an extension, since a file's own name may hold any of these.
_BETWEEN_PATHS = re.compile(rf"""({_EXTENSION})["']?[\s|;,]+["']?""", re.IGNORECASE)
_ON_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\|//")


class PathCells:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._folder = str(table.path.absolute().parent)
        self._moved: dict[str, str] = {}
        self._holders: list[dict[str, str]] | None = None

    def photos(self, sub_bag: str, cell: str, where: str) -> list[Photo]:
        """At least one: a blank cell gives a photo with no path, to be rejected in plain sight."""
        names = [self._followed(cell, where)] if isinstance(cell, Link) else self._listed(cell)
        return [
            Photo(sub_bag, photo_bytes(upload.content, where), upload.name, where)
            if (upload := self._table.uploads.get(name))
            else Photo(sub_bag, self._file(name, where), name, where)
            for name in names
        ]

    def _is_file(self, typed: str) -> bool:
        return os.path.isfile(absolute_path(self._folder, typed))

    def _listed(self, cell: str) -> list[str]:
        if cell in self._table.uploads:
            return [cell]
        if (items := list_items(cell)) is not None:
            return items or [""]
        cell = str(as_shown(cell))
        # Explorer's "Copy as path" adds quotes.
        if not (cell.startswith('"') or _BETWEEN_PATHS.search(cell)) or self._is_file(cell):
            return [cell]
        names = _BETWEEN_PATHS.sub("\\1\0", cell.strip('"')).split("\0")
        return list(filter(None, names)) or [""]

    def _followed(self, link: Link, where: str) -> str:
        # The text wins if it is a path itself: a link often goes stale when files are moved.
        if self._is_file(link) or (link.target is None and "/" in link.replace("\\", "/")):
            return str(link)
        if link.target is None:
            raise InputError(
                f"{where}: the link {str(link)!r} is worked out by a formula that only a "
                "spreadsheet can follow. Put the photo's path itself in the cell."
            )
        return link.target if self._is_file(link.target) else unquote(link.target)

    def _in_a_folder_nearby(self, name: str) -> str | None:
        """Public sets list bare names in train.csv, and keep the photos in trainImages/."""
        if self._holders is None:
            self._holders = self._folders_of_the_names()
        return next((own[name] for own in self._holders if name in own), None)

    def _folders_of_the_names(self) -> list[dict[str, str]]:
        """The one folder that has most of the table's cells as photos, with or without ending."""
        tree = FolderTree(Path(self._folder), deepest=3)
        folders: dict[str, dict[str, str]] = defaultdict(dict)
        for parts in filter(is_named_as_photo, tree.files):
            file = tree.path(parts)
            folders["/".join(parts[:-1])] |= {parts[-1]: file, stem(parts): file}
        rows = [cells for _, cells in self._table.rows()]
        counts = {
            folder: sum(any(cell in own for cell in cells) for cells in rows)
            for folder, own in folders.items()
        }
        most = max(counts.values(), default=0)
        best = [folder for folder, count in counts.items() if count == most > len(rows) / 2]
        # train.csv and test.csv may both name 1.jpg.
        best = [own for own in best if self._table.path.stem.lower() in own.lower()] or best
        if best[1:]:
            raise InputError(
                f"{self._table.name} gives photos by their bare names, and {listing(best)} each "
                "have them. Write the folder before each name, or move the table into its folder."
            )
        self._table.warnings += [
            f"{self._table.name} gives photos by bare names, which were found in {own or '.'}/."
            for own in best
        ]
        return [folders[own] for own in best]

    def _file(self, typed: str, where: str) -> str:
        if typed.startswith("file:"):
            typed = re.sub(r"^file:(?:/*(?=[A-Za-z]:|\\\\)|//(?=/))?", "", unquote(typed))
        file = absolute_path(self._folder, typed)
        is_bare_name = typed and not re.search(r"[\\/]", typed)
        if is_bare_name and self._table.header_number and not os.path.exists(file):
            return self._in_a_folder_nearby(typed) or file
        if not _ON_WINDOWS.match(typed) or os.path.exists(file):
            return file
        # The table and its photos were copied here together from a Windows drive.
        parts = re.split(r"[\\/]+", typed)
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        if not (tail := next(filter(self._is_file, tails), None)):
            return file
        if not self._moved:
            self._table.warnings.append(
                f"{self._table.name} has paths on a drive that is not here. They were looked for "
                f"beside it: {typed} is taken to be {tail}."
            )
        whole = "/".join(parts).casefold()
        if self._moved.setdefault(tail, whole) != whole:
            raise InputError(
                f"{where}: {typed} is not on this machine, and {tail} beside the table may be it "
                f"or {self._moved[tail]}. Write the paths from the table's folder."
            )
        return absolute_path(self._folder, tail)
