"""A table with one row a region in pixels, as --proposals and --boxes give, matched to photos."""

import os
from array import array
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tf_records import limits
from tf_records.bag import LeftOut, Photo
from tf_records.errors import InputError, listing
from tf_records.sources.annotated.boxes import BoxScaler, photo_size, pixel_numbers
from tf_records.sources.manifests.case_rows import TOTAL_REASON, is_total
from tf_records.tables.cells import compose_accents
from tf_records.tables.memory_table import MemoryTable
from tf_records.tables.table import left_out_of, require_column
from tf_records.tables.table_files import open_table
from tf_records.user_files import absolute_path

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_COLUMNS = ("path", *_CORNERS, "photo_width", "photo_height")


@dataclass(frozen=True)
class Regions:
    """Of one photo."""

    size: tuple[int, int]
    first_row: int
    numbers: array = field(default_factory=lambda: array("f"))
    labels: list[tuple[str, str]] = field(default_factory=list)
    """Each region's label, and where the table has it."""

    @property
    def corners(self) -> np.ndarray:
        return np.frombuffer(self.numbers, np.float32).reshape(-1, 4)


class RegionTable:
    def __init__(
        self, path: Path | MemoryTable, flag: str, encoding: str | None, labelled: bool
    ) -> None:
        self._name, self._flag, self._scaler = path.name, flag, BoxScaler()
        columns = (*_COLUMNS, "label") if labelled else _COLUMNS
        self._table = open_table(path, columns, encoding=encoding)
        self.description = self._table.description
        self._by_name = self._read(columns)
        folder = str(Path(path).absolute().parent)
        self._by_file = {
            os.path.normpath(absolute_path(folder, name)): own
            for name, own in self._by_name.items()
        }
        self._used_rows: set[int] = set()

    def of_photo(self, photo: Photo) -> Regions | None:
        regions = self._by_name.get(_key(photo.name))
        if regions is None and isinstance(photo.content, str):
            regions = self._by_file.get(os.path.normpath(photo.content))
        if regions:
            self._used_rows.add(regions.first_row)
        return regions

    def check_was_used(self, photo_names: list[str]) -> None:
        if not self._used_rows:
            raise InputError(
                f"{self._name}: none of its paths ({listing(self._by_name, 3)}) names a photo of "
                f"the source ({listing(photo_names, 3) or 'it has none'}). Spell them alike, or "
                f"drop --{self._flag}."
            )

    def left_out(self, kind: str) -> list[LeftOut]:
        """Once every photo has been asked about."""
        unused = [
            LeftOut(kind, name, self._table.where(own.first_row), "its photo is not in the source")
            for name, own in self._by_name.items()
            if own.first_row not in self._used_rows
        ]
        return [*left_out_of([self._table]), *unused]

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self._table.warnings, *self._scaler.warnings)

    def _read(self, names: tuple[str, ...]) -> dict[str, Regions]:
        table, remedy = self._table, f"A table of {self._flag} needs {', '.join(names)}."
        columns = [require_column(table, name, remedy) for name in names]
        found: dict[str, Regions] = {}
        for row in table.rows():
            number, cells = row
            where = table.where(number)
            typed, *box, width, height = (cells[index] for index in columns[: len(_COLUMNS)])
            if is_total(typed):
                table.leave_out(row, TOTAL_REASON)
                continue
            label_columns = columns[len(_COLUMNS) :]
            table.check_cells(row, [columns[0], *label_columns])
            size = photo_size(width, height, where)
            own = found.setdefault(_key(typed), Regions(size, number))
            if own.size != size:
                raise InputError(
                    f"{where}: {typed!r} is {width} x {height} here and {own.size[0]} x "
                    f"{own.size[1]} above. Give the whole photo's size, not the region's."
                )
            corners = self._scaler.corners(pixel_numbers(box, _CORNERS, where), size, where)
            if not corners:
                table.leave_out(row, "its region has no area on the photo")
                continue
            own.numbers.extend(corners)
            own.labels.extend((cells[index], where) for index in label_columns)
            if len(own.numbers) > len(_CORNERS) * limits.MAX_PROPOSALS_PER_PHOTO:
                raise InputError(
                    f"{where}: {typed!r} has more than {limits.MAX_PROPOSALS_PER_PHOTO:,} "
                    f"{self._flag}. Keep the best ones."
                )
        return {name: own for name, own in found.items() if own.numbers}


def _key(name: str) -> str:
    return compose_accents(name).replace("\\", "/")
