"""Decides what each level of a folder of photos means: a split, a label, a case or a view.

What a level means is its role. An unlabelled split is a split's folder, usually test/, that has no
class folders in it although the training split has.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tf_records.bag import Split
from tf_records.errors import InputError
from tf_records.sources.folders.folder_names import (
    is_container,
    split_mentioned,
    split_named,
    splits_among,
)
from tf_records.sources.folders.tree import TreePath

ROLES = ("split", "label", "bag", "sub_bag")
"""All that a level can mean, in the usual order. A bag is a case, and a sub-bag is a view."""


@dataclass(frozen=True)
class FolderLevels:
    """What the folders mean at each depth below a source's root."""

    roles: tuple[str, ...]
    """The role of each level, outermost first."""
    splits: dict[str, Split]
    """The split of each folder at the split level, by its name."""
    unlabelled_splits: frozenset[str] = frozenset()
    """The names of the split folders that lack the label level."""

    def __str__(self) -> str:
        """Returns the levels as --folder_layout spells them, such as `label/bag/photo`."""
        return "/".join((*self.roles, "photo"))

    def roles_along(self, path: TreePath) -> tuple[str, ...]:
        """Returns the role of each level on this path. In an unlabelled split, none is `label`."""
        if path and path[0] in self.unlabelled_splits:
            return ("split", "bag", "sub_bag")
        return self.roles

    def folder_for(self, role: str, path: TreePath) -> str:
        """Returns the name on the path that has this role, or a blank if none has."""
        name_by_role = dict(zip(self.roles_along(path), path, strict=False))
        return name_by_role.get(role, "")

    def bag_folder(self, folder: TreePath) -> TreePath:
        """Returns the folder of the case that `folder` is or lies in, or () if there is none."""
        roles = self.roles_along(folder)[: len(folder)]
        if "bag" not in roles:
            return ()
        return folder[: roles.index("bag") + 1]


def parse_levels(layout: str, photos: Sequence[TreePath]) -> FolderLevels:
    """Returns the levels that --folder_layout states, and checks the split folders' names."""
    roles = _parse_roles(layout)
    split_folders = _folder_names(photos, roles.index("split")) if "split" in roles else set()
    splits = {name: split for name in split_folders if (split := split_mentioned(name))}
    if unknown := sorted(split_folders - set(splits)):
        raise InputError(
            f"--folder_layout is {layout!r}, but the folder {unknown[0]!r} is not a split. Name "
            "it train, validation or test, or move it away."
        )
    if roles[:2] != ("split", "label"):
        return FolderLevels(roles, splits)
    return FolderLevels(roles, splits, _find_unlabelled_splits(photos, splits, wants_labels=True))


def _parse_roles(layout: str) -> tuple[str, ...]:
    """Returns the roles in a layout such as `label/bag/photo`, or refuses an impossible one."""
    *roles, last = layout.strip("/ ").split("/")
    with_split_first = roles
    if roles[:2] == ["label", "split"]:
        with_split_first = ["split", "label", *roles[2:]]
    is_in_order = with_split_first == [role for role in ROLES if role in roles]
    has_views_without_cases = "sub_bag" in roles and "bag" not in roles
    if last != "photo" or not is_in_order or has_views_without_cases:
        raise InputError(
            f"--folder_layout is {layout!r}. Write split/label/bag/sub_bag/photo, less the "
            "levels that your folders lack; sub_bag needs bag, and label may come before split. "
            "For annotated photos, write voc or coco."
        )
    return tuple(roles)


def infer_levels(
    photos: Sequence[TreePath], *, wants_labels: bool, has_cases_table: bool
) -> FolderLevels:
    """Infers the levels from the folders' names, and from the depth of the deepest photo.

    Splits may be the first level, or the second below the classes. Class folders are expected
    if labels are wanted and no table of cases is there to give them.
    """
    expects_classes = wants_labels and not has_cases_table

    if splits := splits_among(_folder_names(photos, level=0)):
        unlabelled: frozenset[str] = frozenset()
        if not has_cases_table:
            unlabelled = _find_unlabelled_splits(photos, splits, wants_labels=wants_labels)
        labelled = splits.keys() - unlabelled
        depth = _folder_depth([photo for photo in photos if photo[0] in labelled])
        inner_roles = _roles_for_depth(depth - 1, has_classes=expects_classes or bool(unlabelled))
        return FolderLevels(("split", *inner_roles), splits, unlabelled)

    if splits := splits_among(_folder_names(photos, level=1)):
        depth = _folder_depth([photo for photo in photos if len(photo) > 1 and photo[1] in splits])
        return FolderLevels(("label", "split", "bag", "sub_bag")[:depth], splits)

    return FolderLevels(_roles_for_depth(_folder_depth(photos), has_classes=expects_classes), {})


def _roles_for_depth(depth: int, *, has_classes: bool) -> tuple[str, ...]:
    """Returns the roles of `depth` levels of folders, none of which is the level of splits.

    Cases and views make only two levels, so a third must be classes, even without `has_classes`.
    """
    if has_classes or depth >= 3:
        return ("label", "bag", "sub_bag")[:depth]
    return ("bag", "sub_bag")[:depth]


def _folder_depth(photos: Sequence[TreePath]) -> int:
    """Returns how many folders lie above the deepest photo."""
    return max(map(len, photos)) - 1


def _folder_names(photos: Sequence[TreePath], level: int) -> set[str]:
    """Returns the names of the folders above the photos at one level; 0 is the outermost."""
    return {photo[level] for photo in photos if len(photo) > level + 1}


def _find_unlabelled_splits(
    photos: Sequence[TreePath], splits: dict[str, Split], *, wants_labels: bool
) -> frozenset[str]:
    """Returns the names of the split folders that have no class folders, though training has.

    A split with no subfolder is one. If labels are wanted, so is a split that has none of
    training's classes, and either has all its photos less deep than training's, or has a single
    subfolder with a name such as `unknown`.
    """
    photos_by_split = defaultdict(list)
    for photo in photos:
        photos_by_split[photo[0]].append(photo)
    training_photos = [photo for photo in photos if splits.get(photo[0]) == "train"]
    classes = {name.casefold() for name in _folder_names(training_photos, level=1)}
    if not classes:
        return frozenset()

    def lacks_classes(split_photos: list[TreePath]) -> bool:
        folders = {name.casefold() for name in _folder_names(split_photos, level=1)}
        if not folders:
            return True
        if folders & classes or not wants_labels:
            return False
        is_shallower = max(map(len, split_photos)) < min(map(len, training_photos))
        return is_shallower or (len(folders) == 1 and _is_made_up_class(folders.pop()))

    return frozenset(name for name in splits if lacks_classes(photos_by_split[name]))


def _is_made_up_class(name: str) -> bool:
    """Whether a folder, such as test/unknown, is a dummy class.

    Keras and torchvision need a class folder even for photos without labels, so people add one.
    """
    return is_container(name) or split_named(name) is not None or name in ("unknown", "all")
