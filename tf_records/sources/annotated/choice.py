"""Decides whether a folder is read by its VOC or COCO annotations, or by its folders' names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tf_records.bag import ANNOTATED_TARGET, Source
from tf_records.errors import InputError
from tf_records.sources.annotated.coco import read_coco
from tf_records.sources.annotated.coco_files import as_parts, named_coco_files, other_coco_files
from tf_records.sources.annotated.voc import read_voc
from tf_records.sources.annotated.voc_files import find_voc_files
from tf_records.sources.case_list import CaseList, list_annotated
from tf_records.sources.folders.folder_names import is_container, split_mentioned
from tf_records.sources.folders.tree import FolderTree, is_named_as_photo
from tf_records.sources.manifests.cases_table import NoCaseMatchesError
from tf_records.sources.plan import ReadPlan
from tf_records.sources.usable_flags import allow_only, cases_flags

Reader = Callable[[ReadPlan], Source]


def list_coco_file(path: Path, plan: ReadPlan) -> CaseList:
    allow_only(plan, f"the COCO file {path}", *cases_flags(plan.options))
    path = path.absolute()
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    source = read_coco(FolderTree(root), as_parts([path.relative_to(root).parts]), plan)
    return list_annotated(source, plan)


def list_annotated_folder(tree: FolderTree, plan: ReadPlan) -> tuple[CaseList | None, list[str]]:
    """The source, if its annotations describe it; or else a warning of any that go unused."""
    stated = (plan.options.folder_layout or "").casefold()
    if stated not in ("", "voc", "coco"):
        return None, []
    found = _find_reader(tree, stated)
    if found is None and stated:
        raise InputError(
            f"--folder_layout is {plan.options.folder_layout!r}, but {tree.root} holds no "
            f"{stated.upper()} annotations. Give the folder that holds them, or drop the flag."
        )
    if found is None:
        return None, []
    name, read, is_certain = found
    unused = [
        f"The folders' names are read, and the {name} annotations are not. To read those instead, "
        f"pass --folder_layout={name.lower()}."
    ]
    if not (is_certain or stated) and _is_sorted_by_hand(tree, read, plan):
        return None, unused
    allow_only(plan, f"the {name} folder {tree.root}", "folder_layout", *cases_flags(plan.options))
    try:
        return list_annotated(read(plan), plan), []
    except NoCaseMatchesError:
        if is_certain or stated:
            raise
        return None, unused


def _find_reader(tree: FolderTree, stated: str) -> tuple[str, Reader, bool] | None:
    """The format's name, its reader, and whether the files have names that only it uses."""
    if stated != "voc" and (files := named_coco_files(tree)):
        return "COCO", partial(read_coco, tree, files), True
    voc = None if stated == "coco" else find_voc_files(tree)
    if voc and voc.is_devkit and (voc.annotations or not other_coco_files(tree)):
        return "VOC", partial(read_voc, tree, voc), True
    if stated != "voc" and (files := other_coco_files(tree)):
        return "COCO", partial(read_coco, tree, files), False
    return ("VOC", partial(read_voc, tree, voc), False) if voc else None


def _is_sorted_by_hand(tree: FolderTree, read: Reader, plan: ReadPlan) -> bool:
    """Whether folders that could be classes or cases say more than the annotations do."""
    photos = list(filter(is_named_as_photo, tree.files))
    folders = {name.casefold() for path in {parts[:-1] for parts in photos} for name in path}
    names = {name for name in folders if not (is_container(name) or split_mentioned(name))}
    if len(names) < 2:
        return False
    try:
        source = read(plan.with_targets())
    except InputError:
        return True
    annotated = sum(bag.targets[ANNOTATED_TARGET] is not None for bag in source.bags)
    classes = source.schema.target.declared_classes
    return annotated <= len(photos) / 2 or any(name.casefold() in names for name in classes)
