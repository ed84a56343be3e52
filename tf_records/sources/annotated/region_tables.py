"""Adds the tables of --boxes and --proposals, with a row a region, to any source of photos."""

import os
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from tf_records import limits
from tf_records.addresses import as_address
from tf_records.bag import ANNOTATED_TARGET, Bag, Box, LazyBags, LeftOut, Photo, Source
from tf_records.errors import InputError, listing
from tf_records.sources.annotated.boxes import CORNER_NAMES, BoxScaler, Size, parse_box, parse_size
from tf_records.sources.annotated.detection import labels_of
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.manifests.case_rows import TOTAL_REASON, is_total
from tf_records.tables.cells import Row, compose_accents
from tf_records.tables.memory_table import MemoryTable
from tf_records.tables.table import column_key, left_out_of, require_column
from tf_records.tables.table_files import open_table
from tf_records.user_files import absolute_path

_PROPOSAL_COLUMNS = ("path", *CORNER_NAMES, "photo_width", "photo_height")
_COLUMNS_BY_FLAG = {"proposals": _PROPOSAL_COLUMNS, "boxes": (*_PROPOSAL_COLUMNS, "label")}


def with_boxes(source: Source, path: Path | MemoryTable, encoding: str | None) -> Source:
    """Returns the source with the table's boxes on its photos, for training.

    A photo without a row stays unannotated, which is not to say that it shows nothing. A box is
    left out if its case lacks its label, and refused if that label is no class at all.
    """
    classes = _box_classes(source)
    table = _RegionTable(path, "boxes", encoding)
    # Keyed by row, since `add_boxes` runs again on every pass over the lazy bags.
    contradicted_by_row: dict[str, LeftOut] = {}

    def add_boxes(photo: Photo, bag: Bag) -> Photo:
        """Returns the photo with those of its boxes whose label its case has."""
        regions = table.match(photo)
        if regions is None:
            return photo
        boxes = []
        for cell, corners in zip(regions.labels, regions.corners.tolist(), strict=True):
            label = _class_meant_by(cell, classes)
            if label in labels_of(bag):
                boxes.append(Box(label, tuple(corners)))
            else:
                left_out = LeftOut("annotation", cell.text, cell.where, "its case lacks that label")
                contradicted_by_row[cell.where] = left_out
        if not boxes:
            return photo
        size = photo.annotated_size or regions.size
        return replace(photo, boxes=(*(photo.boxes or ()), *boxes), annotated_size=size)

    # A first pass finds the mistakes, and counts what the notes need.
    bag_count = 0
    boxed_count = 0
    photo_names = []
    for bag in _map_photos(add_boxes, source):
        bag_count += 1
        boxed_count += sum(1 for photo in bag.photos if photo.boxes)
        photo_names += [photo.name for photo in bag.photos]
    table.check_some_photo_matched(photo_names)

    warnings = list(table.warnings)
    contradicted = list(contradicted_by_row.values())
    if contradicted:
        warnings.append(
            f"Boxes left out because their case lacks their label: {len(contradicted):,}. The "
            f"first is in {contradicted[0].origin}. Correct the box or the case."
        )
    return replace(
        source,
        bags=LazyBags(lambda: _map_photos(add_boxes, source), bag_count),
        notes=(*source.notes, f"{table.description}: boxes on {boxed_count:,} photos."),
        warnings=(*source.warnings, *warnings),
        left_out=(*source.left_out, *table.list_unused("box list"), *contradicted),
    )


def with_proposals(source: Source, path: Path | MemoryTable, encoding: str | None = None) -> Source:
    """Returns the source with the table's candidate regions on its photos."""
    table = _RegionTable(path, "proposals", encoding)

    def add_proposals(photo: Photo, _: Bag) -> Photo:
        """Returns the photo with its proposals. `_map_photos` passes the case too, unused here."""
        regions = table.match(photo)
        if regions is None:
            return photo
        size = photo.annotated_size or regions.size
        return replace(photo, proposals=regions.corners, annotated_size=size)

    # A first pass finds the mistakes, and counts what the notes need.
    bag_count = 0
    matched_count = 0
    unmatched = []
    reason = f"its photo has no row in {path.name}"
    for bag in _map_photos(add_proposals, source):
        bag_count += 1
        for photo in bag.photos:
            if photo.proposals is None:
                unmatched.append(LeftOut("proposal list", photo.name, photo.origin, reason))
            else:
                matched_count += 1
    unmatched_names = [photo.name for photo in unmatched]
    # If the table matched no photo, these are the names of all the source's photos.
    table.check_some_photo_matched(unmatched_names)

    warnings = list(table.warnings)
    if unmatched:
        warnings.append(f"Photos with no proposals in {path.name}: {listing(unmatched_names)}.")
    return replace(
        source,
        bags=LazyBags(lambda: _map_photos(add_proposals, source), bag_count),
        notes=(*source.notes, f"{table.description}: proposals for {matched_count:,} photos."),
        warnings=(*source.warnings, *warnings),
        left_out=(*source.left_out, *table.list_unused("proposal list"), *unmatched),
    )


def _map_photos(change: Callable[[Photo, Bag], Photo], source: Source) -> Iterator[Bag]:
    """Yields the source's bags, with each photo replaced by `change(photo, bag)`."""
    for bag in source.bags:
        yield replace(bag, photos=tuple(change(photo, bag) for photo in bag.photos))


def _box_classes(source: Source) -> list[str]:
    """Returns the classes that a box may show, sorted. Refuses a target that is an amount."""
    target = source.schema.targets[ANNOTATED_TARGET]
    if target.amount:
        raise InputError(
            f"--boxes show where a class is, and the target {target.amount.name!r} is an amount. "
            "Leave them out."
        )
    labels = {label for bag in source.bags for label in labels_of(bag)}
    return sorted(labels.union(target.declared_classes))


class _LabelCell(NamedTuple):
    """A box's label as it was typed, and its row."""

    text: str
    where: str


def _class_meant_by(cell: _LabelCell, classes: list[str]) -> str:
    """Returns the class that a box's label spells, however loosely, or refuses the label."""
    if cell.text in classes:
        return cell.text
    class_by_key = {column_key(name): name for name in classes}
    label = class_by_key.get(column_key(cell.text))
    if label is None:
        label = matching_classes([cell.text], classes).get(cell.text)
    if label is None:
        raise InputError(
            f"{cell.where}: the box's label {cell.text!r} is not a class of the cases "
            f"({listing(classes)}). Give it the class that it shows."
        )
    return label


@dataclass(frozen=True)
class _PhotoRegions:
    """The regions that a table gives one photo."""

    size: Size
    first_row: int
    """The number of the photo's first row, which also identifies the photo in its table."""
    coordinates: array = field(default_factory=lambda: array("f"))
    """All the regions' corners in a flat array, since a table may have millions."""
    labels: list[_LabelCell] = field(default_factory=list)
    """Each region's label. Proposals have none."""

    @property
    def count(self) -> int:
        return len(self.coordinates) // len(CORNER_NAMES)

    @property
    def corners(self) -> np.ndarray:
        """Returns float32 [regions, 4]: top, left, bottom and right, as fractions of the photo."""
        return np.frombuffer(self.coordinates, np.float32).reshape(-1, len(CORNER_NAMES))


class _RegionTable:
    """A table of regions, read whole. It remembers which of its photos have been matched."""

    def __init__(
        self, path: Path | MemoryTable, flag: Literal["boxes", "proposals"], encoding: str | None
    ) -> None:
        self._file_name = path.name
        self._flag = flag
        self._scaler = BoxScaler()
        column_names = _COLUMNS_BY_FLAG[flag]
        self._table = open_table(path, column_names, encoding=encoding)
        self.description = self._table.description
        remedy = f"A table of {flag} needs {', '.join(column_names)}."
        self._columns = {name: require_column(self._table, name, remedy) for name in column_names}

        regions_by_name: dict[str, _PhotoRegions] = {}
        for row in self._table.rows():
            self._read_row(row, regions_by_name)
        self._by_name = {name: found for name, found in regions_by_name.items() if found.count}
        folder = str(Path(path).absolute().parent)
        self._by_absolute_path = {
            os.path.normpath(absolute_path(folder, name)): regions
            for name, regions in self._by_name.items()
        }
        self._matched_first_rows: set[int] = set()

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self._table.warnings, *self._scaler.warnings)

    def match(self, photo: Photo) -> _PhotoRegions | None:
        """Returns a photo's regions: those under its name, or else under a path to its file."""
        regions = self._by_name.get(_normalise_name(photo.name))
        if regions is None and isinstance(photo.content, str):
            regions = self._by_absolute_path.get(os.path.normpath(photo.content))
        if regions is not None:
            self._matched_first_rows.add(regions.first_row)
        return regions

    def check_some_photo_matched(self, photo_names: list[str]) -> None:
        """Refuses a table that matched no photo. The error shows some of the `photo_names`."""
        if not self._matched_first_rows:
            raise InputError(
                f"{self._file_name}: none of its paths ({listing(self._by_name, 3)}) names a photo "
                f"of the source ({listing(photo_names, 3) or 'it has none'}). Spell them alike, or "
                f"drop --{self._flag}."
            )

    def list_unused(self, kind: str) -> list[LeftOut]:
        """Returns a notice for each row that was left out, and each path that matched no photo.

        `kind` is what the second sort are called, such as "box list". Call it once every photo has
        been through `match`.
        """
        unused = list(left_out_of([self._table]))
        for name, regions in self._by_name.items():
            if regions.first_row not in self._matched_first_rows:
                where = self._table.where(regions.first_row)
                unused.append(LeftOut(kind, name, where, "its photo is not in the source"))
        return unused

    def _read_row(self, row: Row, regions_by_name: dict[str, _PhotoRegions]) -> None:
        """Adds a row's region to those of its photo, unless the row is left out."""
        table = self._table
        where = table.where(row.number)
        cells = {name: row.cells[column] for name, column in self._columns.items()}
        photo_name = cells["path"]
        if is_total(photo_name):
            table.leave_out(row, TOTAL_REASON)
            return
        table.check_cells(row, [self._columns[name] for name in ("path", "label") if name in cells])

        size = parse_size(cells["photo_width"], cells["photo_height"], where)
        key = _normalise_name(photo_name)
        if key not in regions_by_name:
            regions_by_name[key] = _PhotoRegions(size, row.number)
        regions = regions_by_name[key]
        if regions.size != size:
            earlier_width, earlier_height = regions.size
            raise InputError(
                f"{where}: {photo_name!r} is {cells['photo_width']} x {cells['photo_height']} here "
                f"and {earlier_width} x {earlier_height} above. Give the whole photo's size, not "
                "the region's."
            )

        box = parse_box([cells[name] for name in CORNER_NAMES], cells.get("label", ""), where)
        corners = self._scaler.scale(box, size)
        if corners is None:
            table.leave_out(row, "its region has no area on the photo")
            return
        regions.coordinates.extend(corners)
        if "label" in cells:
            regions.labels.append(_LabelCell(cells["label"], where))
        if regions.count > limits.MAX_PROPOSALS_PER_PHOTO:
            raise InputError(
                f"{where}: {photo_name!r} has more than {limits.MAX_PROPOSALS_PER_PHOTO:,} "
                f"{self._flag}. Keep the best ones."
            )


def _normalise_name(photo_name: str) -> str:
    """Spells a photo's path the same way, whichever system wrote it or signed it."""
    return compose_accents(as_address(photo_name)).replace("\\", "/")
