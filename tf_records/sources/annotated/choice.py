"""Decides whether a folder is read by its VOC or COCO annotations, or by its folders' names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.sources.annotated.coco import read_coco
from tf_records.sources.annotated.coco_files import (
    describe_coco_files,
    find_coco_by_content,
    find_coco_by_name,
)
from tf_records.sources.annotated.detection import has_known_labels
from tf_records.sources.annotated.voc import read_voc
from tf_records.sources.annotated.voc_files import find_voc_files
from tf_records.sources.case_list import CaseList, list_annotated
from tf_records.sources.folders.folder_names import is_container, split_mentioned
from tf_records.sources.folders.tree import FolderTree
from tf_records.sources.manifests.cases_table import NoCaseMatchesError
from tf_records.sources.plan import ReadPlan
from tf_records.sources.usable_flags import allow_only, cases_flags


class FolderChoice(NamedTuple):
    """The outcome of looking for annotations in a folder."""

    case_list: CaseList | None
    """The annotated cases, or None if the folder is to be read by its folders' names."""
    warnings: list[str]
    """In that case, a warning about any annotations that go unread."""


class _Annotations(NamedTuple):
    """The annotations that were found in a folder."""

    format_name: str
    read: Callable[[ReadPlan], Source]
    has_standard_layout: bool
    """Whether the files have names that only this format uses, so that no doubt is left."""


def list_coco_file(path: Path, plan: ReadPlan) -> CaseList:
    """Lists the cases of one COCO file.

    Its photos are sought below the file's folder, or below the parent if that is annotations/.
    """
    allow_only(plan, f"the COCO file {path}", *cases_flags(plan.options))
    path = path.absolute()
    root = path.parent
    if root.name.lower() == "annotations":
        root = root.parent
    files = describe_coco_files([path.relative_to(root).parts])
    return list_annotated(read_coco(FolderTree(root), files, plan), plan)


def list_annotated_folder(tree: FolderTree, plan: ReadPlan) -> FolderChoice:
    """Lists a folder's cases by its VOC or COCO annotations, if those are what the user means.

    They surely are if --folder_layout says so, or if they lie in the format's standard layout.
    Otherwise the result has no cases, and a warning, if the photos seem sorted into class or case
    folders, or if the table of --cases matches none of the annotated cases.
    """
    stated_format = (plan.options.folder_layout or "").casefold()
    if stated_format not in ("", "voc", "coco"):
        return FolderChoice(None, [])
    annotations = _find_annotations(tree, stated_format)
    if annotations is None:
        if stated_format:
            raise InputError(
                f"--folder_layout is {plan.options.folder_layout!r}, but {tree.root} holds no "
                f"{stated_format.upper()} annotations. Give the folder that holds them, or drop "
                "the flag."
            )
        return FolderChoice(None, [])

    name = annotations.format_name
    is_certain = annotations.has_standard_layout or bool(stated_format)
    unread_warning = (
        f"The folders' names are read, and the {name} annotations are not. To read those instead, "
        f"pass --folder_layout={name.lower()}."
    )
    if not is_certain and _is_sorted_into_folders(tree, annotations, plan):
        return FolderChoice(None, [unread_warning])
    allow_only(plan, f"the {name} folder {tree.root}", "folder_layout", *cases_flags(plan.options))
    try:
        return FolderChoice(list_annotated(annotations.read(plan), plan), [])
    except NoCaseMatchesError:
        if is_certain:
            raise
        return FolderChoice(None, [unread_warning])


def _find_annotations(tree: FolderTree, stated_format: str) -> _Annotations | None:
    """Looks for standard layouts first, and for COCO before VOC. `stated_format` may be blank."""
    may_be_coco = stated_format != "voc"
    may_be_voc = stated_format != "coco"
    if may_be_coco and (coco_files := find_coco_by_name(tree)):
        return _Annotations("COCO", partial(read_coco, tree, coco_files), has_standard_layout=True)

    voc_files = find_voc_files(tree) if may_be_voc else None
    # A JPEGImages folder without any XML file may hold the photos of a COCO file.
    if (
        voc_files
        and voc_files.is_devkit
        and (voc_files.xml_by_photo or not find_coco_by_content(tree))
    ):
        return _Annotations("VOC", partial(read_voc, tree, voc_files), has_standard_layout=True)

    if may_be_coco and (coco_files := find_coco_by_content(tree)):
        return _Annotations("COCO", partial(read_coco, tree, coco_files), has_standard_layout=False)
    if voc_files:
        return _Annotations("VOC", partial(read_voc, tree, voc_files), has_standard_layout=False)
    return None


def _is_sorted_into_folders(tree: FolderTree, annotations: _Annotations, plan: ReadPlan) -> bool:
    """Whether to read the photos by their folders' names, although there are annotations.

    That needs two or more folders that could be classes or cases, unlike `images` or `train`. And
    the annotations must be unreadable, cover at most half the photos, or have a class that one of
    those folders is named after.
    """
    folder_names = {name.casefold() for photo in tree.photos for name in photo[:-1]}
    meaningful_names = {
        name for name in folder_names if not is_container(name) and not split_mentioned(name)
    }
    if len(meaningful_names) < 2:
        return False
    try:
        source = annotations.read(plan.with_targets())
    except InputError:
        return True
    annotated_count = sum(map(has_known_labels, source.bags))
    if annotated_count <= len(tree.photos) / 2:
        return True
    classes = source.schema.target.declared_classes
    return any(name.casefold() in meaningful_names for name in classes)
