"""Lists the cases in a folder of photos, whose subfolders give splits, labels, cases and views.

`folder_levels.py` says which of those each level of folders gives, which is the level's role.
"""

from contextlib import suppress

from tf_records.bag import ONLY_SUB_BAG, Bag, Photo
from tf_records.errors import InputError
from tf_records.sources.case_list import CaseList, list_collected
from tf_records.sources.folders.folder_levels import ROLES, FolderLevels, infer_levels, parse_levels
from tf_records.sources.folders.folder_names import split_named
from tf_records.sources.folders.tree import (
    FolderTree,
    TreePath,
    is_named_as_photo,
    may_be_photo,
    suffix,
)
from tf_records.sources.manifests.cases_table import NoCaseMatchesError
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.names import sub_bag_name, unique_ids
from tf_records.sources.plan import ReadPlan

_UNLABELLED_FOLDERS = ("unlabeled", "unlabelled", "_unlabeled")
# A folder called `train` among many classes is just a class. A warning is given only if at least
# this share of a level's folders are named like splits.
_DOUBTFUL_SHARE_OF_SPLIT_NAMES = 0.25


def list_folders(tree: FolderTree, plan: ReadPlan) -> CaseList:
    """Lists the cases by the levels that --folder_layout states, or else by inferred ones."""
    photos = _find_photos(tree)
    options = plan.options
    if options.folder_layout:
        return _list_by_levels(tree, photos, parse_levels(options.folder_layout, photos), plan)
    levels = infer_levels(
        photos, wants_labels=plan.wants_targets, has_cases_table=bool(options.cases)
    )
    try:
        return _list_by_levels(tree, photos, levels, plan)
    except NoCaseMatchesError:
        # The table may give only inputs, for cases that lie in class folders. Try that layout, and
        # raise the first error if it fails too.
        with suppress(InputError):
            levels = infer_levels(photos, wants_labels=True, has_cases_table=False)
            return _list_by_levels(tree, photos, levels, plan)
        raise


def _find_photos(tree: FolderTree) -> list[TreePath]:
    """Returns the files that may be photos. Refuses a tree that no layout could describe."""
    if tree.unopened:
        folder, trouble = next(iter(tree.unopened.items()))
        raise InputError(f"{tree.path(folder)} {trouble}. Mend that, or move it away.")
    photos = [file for file in tree.files if may_be_photo(file)]
    if not photos:
        raise InputError(
            f"{tree.root} holds no photos. Give a manifest file, a VOC or COCO root, or photos in "
            "label/bag/sub_bag folders."
        )
    deepest_folder = max(photos, key=len)[:-1]
    if len(deepest_folder) > len(ROLES):
        raise InputError(
            f"{tree.path(deepest_folder)} lies deeper than {'/'.join(ROLES)}. Give the folder "
            "that holds the classes, or list the photos in a manifest."
        )
    return photos


def _list_by_levels(
    tree: FolderTree, photos: list[TreePath], levels: FolderLevels, plan: ReadPlan
) -> CaseList:
    """Lists the cases that the `photos` make if the folders mean what `levels` says."""
    if plan.wants_targets and not plan.options.cases and "label" not in levels.roles:
        raise InputError(
            f"{tree.root} is laid out as {levels}, which gives no labels. Put each class in a "
            "folder of its own, or give a table of them as --cases."
        )
    used_photos = []
    for photo in photos:
        if not _reason_to_skip(photo[:-1], levels, plan) and _check_depth(tree, photo, levels):
            used_photos.append(photo)
    if not used_photos:
        raise InputError(f"{tree.root} holds no photos that fit the layout {levels}.")

    photos_by_case = _group_into_cases(tree, used_photos, levels, plan)
    case_list = _list_cases(tree, photos_by_case, levels, plan)

    collector = case_list.collector
    collector.left_out += tree.list_unused(
        used={*used_photos, *photos_by_case},
        reason_for_photo=lambda photo: _reason_to_skip(photo[:-1], levels, plan),
    )
    if plan.wants_targets:
        for name in sorted(levels.unlabelled_splits):
            collector.notes.append(f"{name}/: left out, as its photos are not in class folders.")
    return case_list


def _reason_to_skip(folder: TreePath, levels: FolderLevels, plan: ReadPlan) -> str:
    """Returns why the photos in a folder are left out, or a blank if they are read."""
    split_folder = levels.folder_for("split", folder)
    if split_folder and split_folder not in levels.splits:
        return "its folder is beside the splits, and is not named as one"
    if plan.wants_targets and split_folder in levels.unlabelled_splits:
        return "its split has no class folders"
    return ""


def _check_depth(tree: FolderTree, file: TreePath, levels: FolderLevels) -> bool:
    """Returns whether a file lies as deep as the levels say, and so is to be read.

    It may lack a view's folder, and in a split without class folders, a case's too. A photo or a
    .npy array at any other depth is refused. Any other file there, such as LICENSE, gives False.
    """
    roles = levels.roles_along(file)
    depth = len(file) - 1
    if depth == len(roles) or roles[depth:] == ("sub_bag",):
        return True
    if file[0] in levels.unlabelled_splits and depth < len(roles):
        return True
    if not is_named_as_photo(file) and suffix(file) != ".npy":
        return False
    raise InputError(
        f"{tree.root}: {'/'.join(file)!r} does not fit the layout {levels}. "
        "Put every photo at one depth, or say what the levels are with --folder_layout."
    )


def _group_into_cases(
    tree: FolderTree, files: list[TreePath], levels: FolderLevels, plan: ReadPlan
) -> dict[TreePath, list[Photo]]:
    """Returns the photos of each case, by the case's path and in the order of those paths.

    A case's path is that of its folder. A case's folder without photos is included, with none. A
    photo in no case's folder is a case by itself, under its own path.
    """
    photos_by_case: dict[TreePath, list[Photo]] = {}
    for file in files:
        folder = file[:-1]
        sub_bag = ONLY_SUB_BAG
        if "sub_bag" in levels.roles:
            sub_bag = sub_bag_name(levels.folder_for("sub_bag", folder))
        photo = Photo(sub_bag, content=tree.path(file), name="/".join(file), origin=tree.name)
        case_path = levels.bag_folder(folder) or file
        photos_by_case.setdefault(case_path, []).append(photo)
    for folder in tree.folders:
        if folder == levels.bag_folder(folder) and not _reason_to_skip(folder, levels, plan):
            photos_by_case.setdefault(folder, [])
    return dict(sorted(photos_by_case.items()))


def _list_cases(
    tree: FolderTree,
    photos_by_case: dict[TreePath, list[Photo]],
    levels: FolderLevels,
    plan: ReadPlan,
) -> CaseList:
    """Gives each case its id, and the split and the label that its path names."""
    collector = BagCollector(plan)
    collector.notes.append(f"Folders read as {levels}; --folder_layout changes that.")
    if plan.wants_targets:
        for name, split in sorted(levels.splits.items()):
            if name != split and name not in levels.unlabelled_splits:
                collector.notes.append(f"{name}/: split {split}.")

    case_paths = list(photos_by_case)
    names = [path[-1] for path in case_paths]
    ids = unique_ids(names, long_ids=["/".join(path) for path in case_paths])
    if ids != names:
        collector.notes.append(f"Names repeat, so a case's id is its path, such as {ids[0]!r}.")
    if not plan.options.folder_layout:
        collector.warnings += _warn_of_other_readings(case_paths, levels, plan)

    bags = []
    for bag_id, path in zip(ids, case_paths, strict=True):
        label = levels.folder_for("label", path)
        collector.add(
            bag_id,
            where=f"folder {'/'.join(path[: len(levels.roles)])}",
            split=levels.splits.get(levels.folder_for("split", path), ""),
            label="" if label.casefold() in _UNLABELLED_FOLDERS else label,
        )
        bags.append(Bag(bag_id, photos=tuple(photos_by_case[path])))
    return list_collected(tree.root.name, bags, collector, "nested")


def _warn_of_other_readings(
    case_paths: list[TreePath], levels: FolderLevels, plan: ReadPlan
) -> list[str]:
    """Returns a warning for each sign that the inferred levels are not what the user means."""
    warnings = []
    cases_may_be_classes = levels.roles[-1:] == ("bag",) and "label" not in levels.roles
    if cases_may_be_classes and not plan.wants_targets and not plan.options.cases:
        warnings.append(
            f"Each folder, such as {case_paths[0][-1]!r}, is taken as one case. If the folders are "
            f"classes, pass --folder_layout={str(levels).replace('bag', 'label')}."
        )

    class_folders = {levels.folder_for("label", path) for path in case_paths}
    case_folders = {levels.folder_for("bag", path) for path in case_paths}
    for meaning, folders in (("class", class_folders), ("case", case_folders)):
        split_names = sorted(name for name in folders if split_named(name))
        if len(split_names) >= _DOUBTFUL_SHARE_OF_SPLIT_NAMES * len(folders):
            warnings.append(
                f"The folder {split_names[0]!r} is taken as a {meaning}. If it is a split, name "
                "the folders beside it train, validation or test."
            )

    if plan.wants_targets and "no_label" in class_folders:
        warnings.append(
            "The folder 'no_label' is taken as a class. If it holds the photos that were not "
            "labelled, as in an export from CVAT, rename it 'unlabelled'."
        )
    return warnings
