"""When a source is misjudged, the layout that it more likely has."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tf_records.bag import ANNOTATED_TARGET
from tf_records.errors import InputError, listing
from tf_records.sources.case_list import CaseList
from tf_records.sources.folders.nearby_tables import case_tables, tables_near
from tf_records.sources.folders.tree import (
    TABLE_SUFFIXES,
    FolderTree,
    Parts,
    is_named_as_photo,
    stem,
    suffix,
)
from tf_records.sources.plan import ReadPlan

_EXPORT_AGAIN = "which is not read. Export the data as COCO or PASCAL VOC."
_FILES_OF_OTHER_FORMATS = {
    "annotations.xml": f"annotations.xml looks like CVAT's own format, {_EXPORT_AGAIN}",
    "_annotations.csv": f"_annotations.csv looks like a table of boxes, {_EXPORT_AGAIN}",
    "_annotations.createml.json": f"The labels look like CreateML's format, {_EXPORT_AGAIN}",
    "labels.json": "labels.json is not COCO. Export the data as COCO, PASCAL VOC or class folders.",
}
_SIDECARS_OF_OTHER_FORMATS = {
    ".txt": f"A .txt file for each photo looks like YOLO's format, {_EXPORT_AGAIN}",
    ".json": f"A .json file for each photo looks like LabelMe's format, {_EXPORT_AGAIN}",
}


@contextmanager
def suggesting_a_layout(tree: FolderTree, plan: ReadPlan) -> Iterator[None]:
    """Adds to an error from reading a folder of photos."""
    try:
        yield
    except InputError as error:
        if suggestion := _suggestion(tree, plan):
            raise InputError(f"{error} {suggestion}") from error
        raise


@contextmanager
def suggesting_a_folder(table: Path, plan: ReadPlan) -> Iterator[None]:
    """Adds to an error from reading a table that lists no photos, but cases that have folders."""
    try:
        yield
    except InputError as error:
        options = plan.options
        names_photos = options.path_column or options.view_columns or options.cases
        is_advised = "--label_columns" in str(error) or "table of photos" in str(error)
        if suffix(table.parts) in TABLE_SUFFIXES and not (names_photos or is_advised):
            for found in case_tables(FolderTree(table.parent, deepest=2), [table.absolute()]):
                if not found.lists_photos:
                    raise InputError(f"{error} {found.suggestion(plan)}") from error
        raise


def check_classes(tree: FolderTree, case_list: CaseList, plan: ReadPlan) -> list[str]:
    """Refuses folders as classes where a table labels them as cases; returns lesser doubts."""
    classes = sorted(case_list.collector.classes(ANNOTATED_TARGET))
    if len(classes) < 2:
        if suggestion := _suggestion(tree, plan):
            raise InputError(f"{tree.root} has one class only: {listing(classes)}. {suggestion}")
        return []
    for table in case_tables(tree, tables_near(tree)):
        if table.holder != tree.root and _has_more_photos(tree, table.holder):
            continue
        doubt = (
            f"The folders of {tree.root}, such as {classes[0]!r}, may not be classes. If they "
            f"are, say so with --folder_layout. {table.suggestion(plan)}"
        )
        if table.label_columns and not table.lists_photos:
            raise InputError(doubt)
        return [doubt]
    return []


def _has_more_photos(tree: FolderTree, holder: Path) -> bool:
    """Whether over a tenth of the photos lie outside `holder`."""
    inside = holder.relative_to(tree.root).parts
    photos = list(filter(is_named_as_photo, tree.files))
    return sum(parts[: len(inside)] != inside for parts in photos) > len(photos) / 10


def _suggestion(tree: FolderTree, plan: ReadPlan) -> str | None:
    options = plan.options
    file = options.cases and str(options.cases)
    given = file and Path(file).expanduser().absolute()
    for table in case_tables(tree, [given] if given else tables_near(tree)):
        if table.holder != tree.root or (plan.wants_targets and not given):
            return table.suggestion(plan)
    if given or options.folder_layout:
        return None
    photos = list(filter(is_named_as_photo, tree.files))
    return (plan.wants_targets and _other_format(tree)) or _inner_folder(tree, photos)


def _other_format(tree: FolderTree) -> str | None:
    for parts in tree.files:
        if parts[-1] in _FILES_OF_OTHER_FORMATS:
            return _FILES_OF_OTHER_FORMATS[parts[-1]]
    photos = set(map(stem, filter(is_named_as_photo, tree.files)))
    for ending, suggestion in _SIDECARS_OF_OTHER_FORMATS.items():
        sidecars = {stem(parts) for parts in tree.files if suffix(parts) == ending}
        if len(photos & sidecars) > len(photos) / 2:
            return suggestion
    return None


def _inner_folder(tree: FolderTree, photos: list[Parts]) -> str | None:
    """Unzipping often leaves the data one folder further down."""
    depth = 0
    while len({parts[: depth + 1] for parts in photos}) == 1 and len(photos[0]) > depth + 1:
        depth += 1
    if not depth or not all(len(parts) > depth + 1 for parts in photos):
        return None
    inner = tree.path(photos[0][:depth])
    return f"All its photos are in one folder, so try --source={shlex.quote(inner)}"
