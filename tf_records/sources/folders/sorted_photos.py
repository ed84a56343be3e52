"""Photos sorted into folders, whose names give each one's split, label, bag and sub-bag."""

from contextlib import suppress

from tf_records.bag import ONLY_SUB_BAG, Bag, Photo
from tf_records.errors import InputError
from tf_records.sources.case_list import CaseList, list_collected
from tf_records.sources.folders.folder_levels import (
    LEVELS,
    UNLABELLED_NAMES,
    FolderLevels,
    stated_levels,
    usual_levels,
)
from tf_records.sources.folders.folder_names import split_named
from tf_records.sources.folders.tree import (
    FolderTree,
    Parts,
    is_named_as_photo,
    may_be_photo,
    suffix,
)
from tf_records.sources.manifests.cases_table import NoCaseMatchesError
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.names import sub_bag_name, unique_ids
from tf_records.sources.plan import ReadPlan


def list_folders(tree: FolderTree, plan: ReadPlan) -> CaseList:
    photos = _photos(tree)
    if plan.options.folder_layout:
        levels = stated_levels(plan.options.folder_layout, photos, plan)
        return _read_as(levels, tree, photos, plan)
    levels = usual_levels(photos, plan)
    try:
        return _read_as(levels, tree, photos, plan)
    except NoCaseMatchesError:
        # The table may give only columns, for cases that lie in class folders.
        with suppress(InputError):
            with_class_folders = usual_levels(photos, ReadPlan.for_usual_columns())
            return _read_as(with_class_folders, tree, photos, plan)
        raise


def _read_as(
    levels: FolderLevels,
    tree: FolderTree,
    photos: list[Parts],
    plan: ReadPlan,
) -> CaseList:
    if plan.wants_targets and not plan.options.cases and "label" not in levels.roles:
        raise InputError(
            f"{tree.root} is laid out as {levels}, which gives no labels. Put each class in a "
            "folder of its own, or give a table of them as --cases."
        )
    reasons = {parts: _why_left_out(parts[:-1], levels, plan) for parts in photos}
    photos = [parts for parts in photos if not reasons[parts] and _fits(parts, levels, tree)]
    listed: dict[Parts, list[Photo]] = {}
    for parts in photos:
        photo = Photo(_sub_bag(parts, levels), tree.path(parts), "/".join(parts), tree.name)
        listed.setdefault(_bag_folder(parts[:-1], levels) or parts, []).append(photo)
    if not listed:
        raise InputError(f"{tree.root} holds no photos that fit the layout {levels}.")
    for folder in tree.folders:
        if folder == _bag_folder(folder, levels) and not _why_left_out(folder, levels, plan):
            listed.setdefault(folder, [])

    case_list = _collect(tree, dict(sorted(listed.items())), levels, plan)
    used = {*photos, *listed}
    case_list.collector.left_out += tree.unused(used, lambda parts: reasons[parts])
    case_list.collector.notes += [
        f"{name}/: left out, as its photos are not in class folders."
        for name in sorted(levels.unlabelled)
        if plan.wants_targets
    ]
    return case_list


def _photos(tree: FolderTree) -> list[Parts]:
    for folder, trouble in tree.unopened.items():
        raise InputError(f"{tree.path(folder)} {trouble}. Mend that, or move it away.")
    photos = list(filter(may_be_photo, tree.files))
    if not photos:
        raise InputError(
            f"{tree.root} holds no photos. Give a manifest file, a VOC or COCO root, or photos in "
            "label/bag/sub_bag folders."
        )
    if len(deepest := max(photos, key=len)[:-1]) > len(LEVELS):
        raise InputError(
            f"{tree.path(deepest)} lies deeper than {'/'.join(LEVELS)}. Give the folder that "
            "holds the classes, or list the photos in a manifest."
        )
    return photos


def _why_left_out(folders: Parts, levels: FolderLevels, plan: ReadPlan) -> str:
    split_folder = levels.name_at("split", folders)
    if split_folder and split_folder not in levels.splits:
        return "its folder is beside the splits, and is not named as one"
    if plan.wants_targets and split_folder in levels.unlabelled:
        return "its split has no class folders"
    return ""


def _fits(parts: Parts, levels: FolderLevels, tree: FolderTree) -> bool:
    """A photo at the wrong depth is refused; another file there, such as LICENSE, is not."""
    roles, depth = levels.roles_of(parts), len(parts) - 1
    if depth == len(roles) or roles[depth:] == ("sub_bag",):
        return True
    if parts[0] in levels.unlabelled and depth < len(roles):
        return True
    if not is_named_as_photo(parts) and suffix(parts) != ".npy":
        return False
    raise InputError(
        f"{tree.root}: {'/'.join(parts)!r} does not fit the layout {levels}. "
        "Put every photo at one depth, or say what the levels are with --folder_layout."
    )


def _bag_folder(folders: Parts, levels: FolderLevels) -> Parts:
    """Empty where there is none, so that each photo is a bag."""
    roles = levels.roles_of(folders)[: len(folders)]
    return folders[: roles.index("bag") + 1] if "bag" in roles else ()


def _sub_bag(parts: Parts, levels: FolderLevels) -> str:
    if "sub_bag" not in levels.roles:
        return ONLY_SUB_BAG
    return sub_bag_name(levels.name_at("sub_bag", parts[:-1]))


def _collect(
    tree: FolderTree,
    listed: dict[Parts, list[Photo]],
    levels: FolderLevels,
    plan: ReadPlan,
) -> CaseList:
    collector = BagCollector(plan)
    collector.notes.append(f"Folders read as {levels}; --folder_layout changes that.")
    collector.notes += [
        f"{name}/: split {split}."
        for name, split in sorted(levels.splits.items())
        if plan.wants_targets and name != split and name not in levels.unlabelled
    ]
    short_ids = [parts[-1] for parts in listed]
    ids = unique_ids(short_ids, ["/".join(parts) for parts in listed])
    if ids is not short_ids:
        collector.notes.append(f"Names repeat, so a case's id is its path, such as {ids[0]!r}.")
    if not plan.options.folder_layout:
        collector.warnings += _doubts(list(listed), levels, plan)
    for bag_id, parts in zip(ids, listed, strict=True):
        label = levels.name_at("label", parts)
        collector.add(
            bag_id,
            f"folder {'/'.join(parts[: len(levels.roles)])}",
            split=levels.splits.get(levels.name_at("split", parts), ""),
            label="" if label.casefold() in UNLABELLED_NAMES else label,
        )
    bags = [
        Bag(bag_id, photos=tuple(photos))
        for bag_id, photos in zip(ids, listed.values(), strict=True)
    ]
    return list_collected(tree.root.name, bags, collector, "nested")


def _doubts(bags: list[Parts], levels: FolderLevels, plan: ReadPlan) -> list[str]:
    """Where the folders could be read another way."""
    doubts = []
    if (
        not (plan.wants_targets or plan.options.cases)
        and levels.roles[-1:] == ("bag",)
        and "label" not in levels.roles
    ):
        doubts.append(
            f"Each folder, such as {bags[0][-1]!r}, is taken as one case. If the folders are "
            f"classes, pass --folder_layout={str(levels).replace('bag', 'label')}."
        )
    for role, use in (("label", "class"), ("bag", "case")):
        names = {levels.name_at(role, parts) for parts in bags}
        like_splits = sorted(filter(split_named, names))
        if len(like_splits) >= len(names) / 4:  # Among many classes, `train` is a vehicle.
            doubts.append(
                f"The folder {like_splits[0]!r} is taken as a {use}. If it is a split, name the "
                "folders beside it train, validation or test."
            )
    if plan.wants_targets and any(levels.name_at("label", parts) == "no_label" for parts in bags):
        doubts.append(
            "The folder 'no_label' is taken as a class. If it holds the photos that were not "
            "labelled, as in an export from CVAT, rename it 'unlabelled'."
        )
    return doubts
