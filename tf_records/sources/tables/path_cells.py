"""The photos that a table's cell names."""

import os
import re
from urllib.parse import unquote

from tf_records.bag import Photo
from tf_records.errors import InputError
from tf_records.sources.files import absolute_path
from tf_records.sources.tables.cells import Link, as_shown, list_items
from tf_records.sources.tables.table import Table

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

    def photos(self, sub_bag: str, cell: str, where: str) -> list[Photo]:
        """At least one: a blank cell gives a photo with no path, to be rejected in plain sight."""
        names = [self._followed(cell, where)] if isinstance(cell, Link) else self._listed(cell)
        return [Photo(sub_bag, self._file(name, where), name, where) for name in names]

    def _is_file(self, typed: str) -> bool:
        return os.path.isfile(absolute_path(self._folder, typed))

    def _listed(self, cell: str) -> list[str]:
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

    def _file(self, typed: str, where: str) -> str:
        if typed.startswith("file:"):
            typed = re.sub(r"^file:(?:/*(?=[A-Za-z]:|\\\\)|//(?=/))?", "", unquote(typed))
        file = absolute_path(self._folder, typed)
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
