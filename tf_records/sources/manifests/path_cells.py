"""Finds the photos that a table's cell names, however a user or a program wrote their paths."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from tf_records.addresses import SCHEME, Address, is_address
from tf_records.bag import Photo
from tf_records.errors import InputError, listing
from tf_records.sources.folders.tree import FolderTree, is_named_as_photo, stem
from tf_records.sources.manifests.uploads import encode_upload
from tf_records.tables.cells import Link, as_shown, list_items
from tf_records.tables.table import Table
from tf_records.user_files import absolute_path

_EXTENSION = r"\.(?:jpe?g|jfif|png|gif|bmp|tiff?|webp|hei[cf]|avif|npy)"
PHOTO_EXTENSION = re.compile(_EXTENSION + "$", re.IGNORECASE)
# A separator counts only after an extension, since a file's name may hold any of these.
_BETWEEN_PATHS = re.compile(rf"""({_EXTENSION})["']?[\s|;,]+["']?""", re.IGNORECASE)
_BEFORE_AN_ADDRESS = re.compile(rf"""["']?[\s|;,]+["']?(?={SCHEME}://)""")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\|//")
_FILE_SCHEME = re.compile(r"^file:(?:/*(?=[A-Za-z]:|\\\\)|//(?=/))?")
_DEPTH_SEARCHED_FOR_NAMES = 3


class PathCells:
    """Turns the path cells of one table into photos. Relative paths start from its folder.

    Every path in a table that was fetched is an address, so it can name no file on this machine.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._folder = str(table.path.absolute().parent)
        self._windows_paths: dict[str, str] = {}
        """The Windows path that each file beside the table was taken for."""
        self._addresses: dict[str, Address] = {}

    def photos(self, sub_bag: str, cell: str, where: str) -> list[Photo]:
        """Returns the photos that a cell names or holds, in the view `sub_bag`.

        There is at least one: a blank cell gives a photo with a blank name, so that it can later be
        reported as rejected. `where` locates the cell, for messages.
        """
        names = [self._link_path(cell, where)] if isinstance(cell, Link) else self._paths_in(cell)
        photos = []
        for name in names:
            # A DataFrame or a Parquet file may hold the photo itself.
            if upload := self._table.uploads.get(name):
                content = encode_upload(upload.content, where)
                photos.append(Photo(sub_bag, content, upload.name, where))
            elif address := self._address(name):
                photos.append(Photo(sub_bag, address, _shown_name(name, address), where))
            else:
                photos.append(Photo(sub_bag, self._locate(name, where), name, where))
        return photos

    def _address(self, typed_path: str) -> Address | None:
        """Returns a photo's address, or None if it has none. Rows that name one share it."""
        base = self._table.address
        if is_address(typed_path) and (base or not typed_path.startswith("file:")):
            address = Address(typed_path)
        elif base and typed_path:
            address = base.beside(typed_path)
        else:
            return None
        first = self._addresses.setdefault(address.signed, address)
        first.is_repeated = first is not address
        return first

    def _is_file(self, typed_path: str) -> bool:
        return not self._table.address and os.path.isfile(absolute_path(self._folder, typed_path))

    def _paths_in(self, cell: str) -> list[str]:
        """Splits a cell that holds a list, or paths with separators, unless it names one file."""
        if cell in self._table.uploads:
            return [cell]
        if (items := list_items(cell)) is not None:
            return items or [""]
        cell = str(as_shown(cell))
        if "://" not in cell or cell.startswith("file:"):
            return self._split_after_extensions(cell)
        # An address need not end in an extension, and may hold one before a comma.
        paths: list[str] = []
        for piece in filter(None, _BEFORE_AN_ADDRESS.split(cell.strip('"'))):
            paths += [piece] if is_address(piece) else self._split_after_extensions(piece)
        return paths

    def _split_after_extensions(self, cell: str) -> list[str]:
        """Splits paths with separators between them, unless the whole names one file."""
        # Explorer's "Copy as path" adds quotes.
        needs_splitting = cell.startswith('"') or _BETWEEN_PATHS.search(cell)
        if not needs_splitting or self._is_file(cell):
            return [cell]
        # Each separator becomes a NUL, which no path holds. The extension before it stays.
        paths = _BETWEEN_PATHS.sub("\\1\0", cell.strip('"')).split("\0")
        return list(filter(None, paths)) or [""]

    def _link_path(self, link: Link, where: str) -> str:
        """Returns the path that a workbook's hyperlink means: its text, or else its target.

        A link has no target if a formula computes it. Its text is then taken if it looks like a
        path, and the link is refused if not.
        """
        # The text wins, since a link often goes stale when files are moved.
        if self._is_file(link):
            return str(link)
        if link.target is not None:
            is_fetched = is_address(link.target) and not link.target.startswith("file:")
            return link.target if is_fetched or self._is_file(link.target) else unquote(link.target)
        if "/" in link or "\\" in link:
            return str(link)
        raise InputError(
            f"{where}: the link {str(link)!r} is worked out by a formula that only a spreadsheet "
            "can follow. Put the photo's path itself in the cell."
        )

    def _locate(self, typed_path: str, where: str) -> str:
        """Returns the absolute path of a photo, given a path, a file: URL or a bare file name.

        If the file is found nowhere, it returns the path as read from the table's folder, and the
        photo is rejected later as missing.
        """
        if typed_path.startswith("file:"):
            typed_path = _FILE_SCHEME.sub("", unquote(typed_path))
        path = absolute_path(self._folder, typed_path)
        is_bare_name = typed_path and not re.search(r"[\\/]", typed_path)
        # Nearby folders are searched only for a text file or a workbook. Other tables, such as
        # Parquet and DataFrames, have the `header_number` 0.
        if is_bare_name and self._table.header_number and not os.path.exists(path):
            return self._photos_by_bare_name.get(typed_path, path)
        if _WINDOWS_ROOT.match(typed_path) and not os.path.exists(path):
            return self._copied_from_windows(typed_path, where) or path
        return path

    @cached_property
    def _photos_by_bare_name(self) -> dict[str, str]:
        """Returns the paths of the photos in the nearby folder that the table's names refer to.

        Public sets list bare names in train.csv, and keep the photos in trainImages/. The folder is
        the one whose photos the most rows name. The result is empty unless that is over half of the
        rows, and a tie is refused. Each photo has two keys: its name with and without the
        extension.
        """
        tree = FolderTree(Path(self._folder), deepest=_DEPTH_SEARCHED_FOR_NAMES)
        photos_by_folder: dict[str, dict[str, str]] = defaultdict(dict)
        for parts in filter(is_named_as_photo, tree.files):
            path = tree.path(parts)
            photos_by_folder["/".join(parts[:-1])] |= {parts[-1]: path, stem(parts): path}
        rows = list(self._table.rows())
        row_counts = {
            folder: sum(not photos.keys().isdisjoint(row.cells) for row in rows)
            for folder, photos in photos_by_folder.items()
        }
        most_rows = max(row_counts.values(), default=0)
        if most_rows <= len(rows) / 2:
            return {}

        best = [folder for folder, count in row_counts.items() if count == most_rows]
        # train.csv and test.csv may both name 1.jpg.
        named_like_table = [name for name in best if self._table.path.stem.lower() in name.lower()]
        best = named_like_table or best
        if len(best) > 1:
            raise InputError(
                f"{self._table.name} gives photos by their bare names, and {listing(best)} each "
                "have them. Write the folder before each name, or move the table into its folder."
            )
        self._table.warnings.append(
            f"{self._table.name} gives photos by bare names, which were found in {best[0] or '.'}/."
        )
        return photos_by_folder[best[0]]

    def _copied_from_windows(self, typed_path: str, where: str) -> str | None:
        """Finds the photo of a Windows path that does not exist here, or returns None.

        The table and its photos may have been copied together. So for C:/claims/7/a.jpg it tries
        claims/7/a.jpg, 7/a.jpg and a.jpg from the table's folder. Refuses two different paths that
        lead to one file.
        """
        parts = re.split(r"[\\/]+", typed_path)
        ends = ("/".join(parts[start:]) for start in range(1, len(parts)))
        end = next(filter(self._is_file, ends), None)
        if not end:
            return None
        if not self._windows_paths:
            self._table.warnings.append(
                f"{self._table.name} has paths on a drive that is not here. They were looked for "
                f"beside it: {typed_path} is taken to be {end}."
            )
        whole_path = "/".join(parts).casefold()
        if self._windows_paths.setdefault(end, whole_path) != whole_path:
            raise InputError(
                f"{where}: {typed_path} is not on this machine, and {end} beside the table may be "
                f"it or {self._windows_paths[end]}. Write the paths from the table's folder."
            )
        return absolute_path(self._folder, end)


def _shown_name(typed_path: str, address: Address) -> str:
    """Returns a fetched photo's name, without secrets. A relative path stays relative."""
    if is_address(typed_path):
        return str(address)
    return typed_path.partition("?")[0] + "".join(address.partition("?")[1:])
