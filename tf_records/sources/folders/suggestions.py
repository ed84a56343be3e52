"""Suggests the layout that a source more likely has, when reading it fails or looks wrong."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tf_records.bag import ANNOTATED_TARGET
from tf_records.errors import InputError, listing
from tf_records.sources.case_list import CaseList
from tf_records.sources.folders.nearby_tables import find_case_tables, tables_near
from tf_records.sources.folders.tree import TABLE_SUFFIXES, FolderTree, TreePath, stem, suffix
from tf_records.sources.plan import ReadPlan

_EXPORT_AGAIN = "which is not read. Export the data as COCO or PASCAL VOC."
_ADVICE_BY_FILE_NAME = {
    "annotations.xml": f"annotations.xml looks like CVAT's own format, {_EXPORT_AGAIN}",
    "_annotations.csv": f"_annotations.csv looks like a table of boxes, {_EXPORT_AGAIN}",
    "_annotations.createml.json": f"The labels look like CreateML's format, {_EXPORT_AGAIN}",
    "labels.json": "labels.json is not COCO. Export the data as COCO, PASCAL VOC or class folders.",
}
_ADVICE_BY_SIDECAR_SUFFIX = {
    ".txt": f"A .txt file for each photo looks like YOLO's format, {_EXPORT_AGAIN}",
    ".json": f"A .json file for each photo looks like LabelMe's format, {_EXPORT_AGAIN}",
}


@contextmanager
def suggesting_a_layout(tree: FolderTree, plan: ReadPlan) -> Iterator[None]:
    """Adds a likelier layout, if there is one, to an error from reading a folder of photos."""
    try:
        yield
    except InputError as error:
        if suggestion := _suggest_layout(tree, plan):
            raise InputError(f"{error} {suggestion}") from error
        raise


@contextmanager
def suggesting_a_folder(path: Path, plan: ReadPlan) -> Iterator[None]:
    """Adds advice to an error from reading a table of cases whose photos lie in folders nearby."""
    try:
        yield
    except InputError as error:
        options = plan.options
        is_table = suffix(path.parts) in TABLE_SUFFIXES
        flags_state_the_layout = options.path_column or options.view_columns or options.cases
        # These words come from `LayoutHints`, whose advice the error then has already.
        has_advice = "--label_columns" in str(error) or "table of photos" in str(error)
        if not is_table or flags_state_the_layout or has_advice:
            raise
        for table in find_case_tables(FolderTree(path.parent, deepest=2), [path.absolute()]):
            if not table.lists_photos:
                raise InputError(f"{error} {table.suggestion(plan)}") from error
        raise


def check_classes(tree: FolderTree, case_list: CaseList, plan: ReadPlan) -> list[str]:
    """Checks that the folders which were read as classes are classes, and returns any warning.

    Raises an InputError if a table nearby labels those folders as cases, or if there is only
    one class and a likelier layout.
    """
    classes = sorted(case_list.collector.classes(ANNOTATED_TARGET))
    if len(classes) < 2:
        if suggestion := _suggest_layout(tree, plan):
            raise InputError(f"{tree.root} has one class only: {listing(classes)}. {suggestion}")
        return []
    for table in find_case_tables(tree, tables_near(tree)):
        if not _holds_nearly_all_photos(table.photo_folder, tree):
            continue
        doubt = (
            f"The folders of {tree.root}, such as {classes[0]!r}, may not be classes. If they "
            f"are, say so with --folder_layout. {table.suggestion(plan)}"
        )
        if table.label_columns and not table.lists_photos:
            raise InputError(doubt)
        return [doubt]
    return []


def _holds_nearly_all_photos(folder: Path, tree: FolderTree) -> bool:
    """Whether at most a tenth of the tree's photos lie outside `folder`."""
    prefix = folder.relative_to(tree.root).parts
    outside_count = sum(photo[: len(prefix)] != prefix for photo in tree.photos)
    return outside_count <= len(tree.photos) / 10


def _suggest_layout(tree: FolderTree, plan: ReadPlan) -> str | None:
    """Returns advice on how else to read a folder of photos, or None if it has none.

    In this order, it looks for a table whose rows name the folders or photos, for another tool's
    annotations, and for a subfolder that holds all the data.
    """
    options = plan.options
    if options.cases:
        given_table = Path(str(options.cases)).expanduser().absolute()
        for table in find_case_tables(tree, [given_table]):
            if table.photo_folder != tree.root:
                return table.suggestion(plan)
        return None

    for table in find_case_tables(tree, tables_near(tree)):
        # Prediction needs no table, so it gets advice only if the photos' folder is another.
        if table.photo_folder != tree.root or plan.wants_targets:
            return table.suggestion(plan)
    if options.folder_layout:
        return None
    if plan.wants_targets and (advice := _advise_on_other_format(tree)):
        return advice
    if inner_folder := _find_inner_folder(tree.photos):
        quoted = shlex.quote(tree.path(inner_folder))
        return f"All its photos are in one folder, so try --source={quoted}"
    return None


def _advise_on_other_format(tree: FolderTree) -> str | None:
    """Returns advice if the tree has the files of an annotation format that is not read."""
    for file in tree.files:
        if file[-1] in _ADVICE_BY_FILE_NAME:
            return _ADVICE_BY_FILE_NAME[file[-1]]
    photo_stems = {stem(photo) for photo in tree.photos}
    for sidecar_suffix, advice in _ADVICE_BY_SIDECAR_SUFFIX.items():
        sidecar_stems = {stem(file) for file in tree.files if suffix(file) == sidecar_suffix}
        if len(photo_stems & sidecar_stems) > len(photo_stems) / 2:
            return advice
    return None


def _find_inner_folder(photos: list[TreePath]) -> TreePath:
    """Returns the deepest folder that holds all the photos, as a likelier root of the source.

    Unzipping often leaves the data one folder further down. It returns () if there is no such
    folder below the root, or if some photo lies directly in it.
    """
    folders = [photo[:-1] for photo in photos]
    common_folder = []
    for names in zip(*folders, strict=False):
        if len(set(names)) > 1:
            break
        common_folder.append(names[0])
    if tuple(common_folder) in folders:
        return ()
    return tuple(common_folder)
