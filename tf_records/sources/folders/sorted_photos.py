"""Photos sorted into folders, whose names give each one's split, label, bag and sub-bag."""

from contextlib import suppress
from dataclasses import replace

from tf_records.bag import ONLY_SUB_BAG, Photo, Source
from tf_records.errors import InputError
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
from tf_records.sources.options import SourceOptions


def read_folders(tree: FolderTree, options: SourceOptions, need_labels: bool) -> Source:
    photos = _photos(tree)
    if options.folder_layout:
        levels = stated_levels(options.folder_layout, photos)
        return _read_as(levels, tree, photos, options, need_labels)
    levels = usual_levels(photos, need_labels, has_table=bool(options.cases))
    try:
        return _read_as(levels, tree, photos, options, need_labels)
    except NoCaseMatchesError:
        # The table may give only columns, for cases that lie in class folders.
        with suppress(InputError):
            return _read_as(usual_levels(photos, True, False), tree, photos, options, need_labels)
        raise


def _read_as(
    levels: FolderLevels,
    tree: FolderTree,
    photos: list[Parts],
    options: SourceOptions,
    need_labels: bool,
) -> Source:
    if need_labels and not options.cases and "label" not in levels.roles:
        raise InputError(
            f"{tree.root} is laid out as {levels}, which gives no labels. Put each class in a "
            "folder of its own, or give a table of them as --cases."
        )
    reasons = {parts: _why_left_out(parts[:-1], levels, need_labels) for parts in photos}
    photos = [parts for parts in photos if not reasons[parts] and _fits(parts, levels, tree)]
    listed: dict[Parts, list[Photo]] = {}
    for parts in photos:
        photo = Photo(_sub_bag(parts, levels), tree.path(parts), "/".join(parts), tree.name)
        listed.setdefault(_bag_folder(parts[:-1], levels) or parts, []).append(photo)
    if not listed:
        raise InputError(f"{tree.root} holds no photos that fit the layout {levels}.")
    for folder in tree.folders:
        if folder == _bag_folder(folder, levels) and not _why_left_out(folder, levels, need_labels):
            listed.setdefault(folder, [])

    source = _collect(tree, dict(sorted(listed.items())), levels, options, need_labels)
    used = {*photos, *listed}
    left_out = tree.unused(used, lambda parts: reasons[parts])
    notes = [
        f"{name}/: left out, as its photos are not in class folders."
        for name in sorted(levels.unlabelled)
        if need_labels
    ]
    return replace(source, notes=(*source.notes, *notes), left_out=(*source.left_out, *left_out))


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


def _why_left_out(folders: Parts, levels: FolderLevels, need_labels: bool) -> str:
    split_folder = levels.name_at("split", folders)
    if split_folder and split_folder not in levels.splits:
        return "its folder is beside the splits, and is not named as one"
    if need_labels and split_folder in levels.unlabelled:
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
    options: SourceOptions,
    need_labels: bool,
) -> Source:
    collector = BagCollector(options, need_labels)
    collector.notes.append(f"Folders read as {levels}; --folder_layout changes that.")
    collector.notes += [
        f"{name}/: split {split}."
        for name, split in sorted(levels.splits.items())
        if need_labels and name != split and name not in levels.unlabelled
    ]
    short_ids = [parts[-1] for parts in listed]
    ids = unique_ids(short_ids, ["/".join(parts) for parts in listed])
    if ids is not short_ids:
        collector.notes.append(f"Names repeat, so a case's id is its path, such as {ids[0]!r}.")
    if not options.folder_layout:
        collector.warnings += _doubts(list(listed), levels, need_labels, bool(options.cases))
    for bag_id, parts in zip(ids, listed, strict=True):
        label = levels.name_at("label", parts)
        collector.add(
            bag_id,
            f"folder {'/'.join(parts[: len(levels.roles)])}",
            split=levels.splits.get(levels.name_at("split", parts), ""),
            label="" if label.casefold() in UNLABELLED_NAMES else label,
        )
    collector.join_cases()
    bags = [
        collector.bag(bag_id, photos) for bag_id, photos in zip(ids, listed.values(), strict=True)
    ]
    return collector.source(tree.root, bags, "nested")


def _doubts(
    bags: list[Parts], levels: FolderLevels, need_labels: bool, has_table: bool
) -> list[str]:
    """Where the folders could be read another way."""
    doubts = []
    if (
        not (need_labels or has_table)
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
    if need_labels and any(levels.name_at("label", parts) == "no_label" for parts in bags):
        doubts.append(
            "The folder 'no_label' is taken as a class. If it holds the photos that were not "
            "labelled, as in an export from CVAT, rename it 'unlabelled'."
        )
    return doubts
