"""The user's own candidate regions: a table with one row a region, for any source of photos."""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tf_records import limits
from tf_records.bag import Bag, LeftOut, Photo, Source
from tf_records.errors import InputError
from tf_records.sources.boxes import BoxScaler, photo_size, pixel_numbers
from tf_records.sources.case_rows import TOTAL_REASON, composed, is_total
from tf_records.sources.columns import require_column
from tf_records.sources.files import absolute_path
from tf_records.sources.lazy import LazyBags
from tf_records.sources.names import listing
from tf_records.sources.table import Table, left_out_of
from tf_records.sources.table_files import open_table

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_COLUMNS = ("path", *_CORNERS, "photo_width", "photo_height")


@dataclass(frozen=True)
class _Regions:
    corners: np.ndarray
    size: tuple[int, int]
    first_row: int


def with_proposals(source: Source, path: Path, encoding: str | None = None) -> Source:
    table, scaler = open_table(path, _COLUMNS, encoding=encoding), BoxScaler()
    by_name = _read_regions(table, scaler)
    folder = str(path.absolute().parent)
    by_file = {os.path.normpath(absolute_path(folder, name)): by_name[name] for name in by_name}
    used_rows: set[int] = set()

    def attach(photo: Photo) -> Photo:
        regions = by_name.get(_key(photo.name))
        if regions is None and isinstance(photo.content, str):
            regions = by_file.get(os.path.normpath(photo.content))
        if regions is None:
            return photo
        used_rows.add(regions.first_row)
        size = photo.annotated_size or regions.size
        return replace(photo, proposals=regions.corners, annotated_size=size)

    def bags() -> Iterator[Bag]:
        return (replace(bag, photos=tuple(map(attach, bag.photos))) for bag in source.bags)

    bag_count, matched, without = 0, 0, []
    for bag in bags():
        bag_count += 1
        matched += sum(photo.proposals is not None for photo in bag.photos)
        without += [photo for photo in bag.photos if photo.proposals is None]
    names = [photo.name for photo in without]
    if not matched:
        raise InputError(
            f"{path.name}: none of its paths ({listing(by_name, 3)}) names a photo of the source "
            f"({listing(names, 3) or 'it has none'}). Spell them alike, or drop --proposals."
        )
    left_out = [
        LeftOut(
            "proposal list", name, table.where(regions.first_row), "its photo is not in the source"
        )
        for name, regions in by_name.items()
        if regions.first_row not in used_rows
    ]
    reason = f"its photo has no row in {path.name}"
    left_out += [LeftOut("proposal list", photo.name, photo.origin, reason) for photo in without]
    warnings = (*table.warnings, *scaler.warnings)
    if without:
        warnings += (f"Photos with no proposals in {path.name}: {listing(names)}.",)
    return replace(
        source,
        bags=LazyBags(bags, bag_count),
        notes=(*source.notes, f"{table.description}: proposals for {matched:,} photos."),
        warnings=(*source.warnings, *warnings),
        left_out=(*source.left_out, *left_out_of([table]), *left_out),
    )


def _key(name: str) -> str:
    return composed(name).replace("\\", "/")


def _read_regions(table: Table, scaler: BoxScaler) -> dict[str, _Regions]:
    remedy = f"A table of proposals needs {', '.join(_COLUMNS)}."
    columns = [require_column(table, name, remedy) for name in _COLUMNS]
    values: dict[str, array[float]] = defaultdict(lambda: array("f"))
    sizes: dict[str, tuple[int, int]] = {}
    first_rows: dict[str, int] = {}
    for number, cells in table.rows():
        where = table.where(number)
        typed, *box, width, height = (cells[index] for index in columns)
        if is_total(typed):
            table.leave_out((number, cells), TOTAL_REASON)
            continue
        table.check_cells((number, cells), columns[:1])
        name, size = _key(typed), photo_size(width, height, where)
        first_rows.setdefault(name, number)
        if sizes.setdefault(name, size) != size:
            raise InputError(
                f"{where}: {typed!r} is {width} x {height} here and {sizes[name][0]} x "
                f"{sizes[name][1]} above. Give the whole photo's size, not the region's."
            )
        if corners := scaler.corners(pixel_numbers(box, _CORNERS, where), size, where):
            values[name].extend(corners)
            if len(values[name]) > len(_CORNERS) * limits.MAX_PROPOSALS_PER_PHOTO:
                raise InputError(
                    f"{where}: {typed!r} has more than {limits.MAX_PROPOSALS_PER_PHOTO:,} "
                    "proposals. Keep the best ones."
                )
        else:
            table.leave_out((number, cells), "its region has no area on the photo")
    return {
        name: _Regions(
            np.frombuffer(numbers, np.float32).reshape(-1, 4), sizes[name], first_rows[name]
        )
        for name, numbers in values.items()
    }
