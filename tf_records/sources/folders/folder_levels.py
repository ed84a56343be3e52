"""What each level of a folder of photos means."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf_records.bag import Split
from tf_records.errors import InputError
from tf_records.sources.folders.folder_names import (
    is_container,
    split_mentioned,
    split_named,
    splits_among,
)
from tf_records.sources.folders.tree import Parts
from tf_records.sources.plan import ReadPlan

LEVELS = ("split", "label", "bag", "sub_bag")
UNLABELLED_NAMES = ("unlabeled", "unlabelled", "_unlabeled")


@dataclass(frozen=True)
class FolderLevels:
    roles: Parts
    splits: dict[str, Split]
    """By the name of a folder at the split level."""
    unlabelled: frozenset[str] = frozenset()
    """The split folders that lack the label level."""

    def __str__(self) -> str:
        return "/".join((*self.roles, "photo"))

    def name_at(self, role: str, folders: Parts) -> str:
        """The folder that plays this role; blank where there is none."""
        return dict(zip(self.roles_of(folders), folders, strict=False)).get(role, "")

    def roles_of(self, parts: Parts) -> Parts:
        return ("split", "bag", "sub_bag") if parts and parts[0] in self.unlabelled else self.roles


def stated_levels(layout: str, photos: Sequence[Parts], plan: ReadPlan) -> FolderLevels:
    *roles, last = layout.strip("/ ").split("/")
    in_order = [level for level in LEVELS if level in roles]
    swapped = ["split", "label", *roles[2:]] if roles[:2] == ["label", "split"] else roles
    if last != "photo" or swapped != in_order or ("sub_bag" in roles and "bag" not in roles):
        raise InputError(
            f"--folder_layout is {layout!r}. Write split/label/bag/sub_bag/photo, less the "
            "levels that your folders lack; sub_bag needs case, and label may come before split. "
            "For annotated photos, write voc or coco."
        )
    names = _names_at(roles.index("split"), photos) if "split" in roles else set()
    splits = {name: split for name in names if (split := split_mentioned(name))}
    if unknown := sorted(names - set(splits)):
        raise InputError(
            f"--folder_layout is {layout!r}, but the folder {unknown[0]!r} is not a split. Name "
            "it train, validation or test, or move it away."
        )
    levels = FolderLevels(tuple(roles), splits)
    if roles[:2] == ["split", "label"]:
        return replace(levels, unlabelled=_without_classes(photos, splits, plan.with_targets()))
    return levels


def usual_levels(photos: Sequence[Parts], plan: ReadPlan) -> FolderLevels:
    """From the folders' names, and the depth of the deepest photo."""
    has_table = bool(plan.options.cases)
    labelled = plan.wants_targets and not has_table
    if splits := splits_among(_names_at(0, photos)):
        unlabelled = frozenset() if has_table else _without_classes(photos, splits, plan)
        inside = [parts for parts in photos if parts[0] in splits and parts[0] not in unlabelled]
        roles = _by_depth(max(map(len, inside)) - 2, labelled or bool(unlabelled))
        return FolderLevels(("split", *roles), splits, unlabelled)
    if splits := splits_among(_names_at(1, photos)):
        depth = max(len(parts) for parts in photos if parts[1:] and parts[1] in splits) - 3
        return FolderLevels(("label", "split", "bag", "sub_bag")[: 2 + depth], splits)
    return FolderLevels(_by_depth(max(map(len, photos)) - 1, labelled), {})


def _by_depth(depth: int, labelled: bool) -> Parts:
    return (("label", "bag", "sub_bag") if labelled or depth >= 3 else ("bag", "sub_bag"))[:depth]


def _names_at(level: int, photos: Sequence[Parts]) -> set[str]:
    return {parts[level] for parts in photos if len(parts) > level + 1}


def _without_classes(
    photos: Sequence[Parts], splits: dict[str, Split], plan: ReadPlan
) -> frozenset[str]:
    """The held-out folders that hold none of training's classes, nor others in their place."""
    inside = defaultdict(list)
    for parts in photos:
        inside[parts[0]].append(parts)
    training = [parts for name in splits if splits[name] == "train" for parts in inside[name]]
    classes = {name.casefold() for name in _names_at(1, training)}

    def lacks_classes(held_out: list[Parts]) -> bool:
        names = {name.casefold() for name in _names_at(1, held_out)}
        if not classes or names & classes:
            return False
        if not names:
            return True
        # Keras and torchvision need a class folder, so people make one up, as in test/unknown.
        first = min(names)
        is_made_up = is_container(first) or split_named(first) or first in ("unknown", "all")
        is_shallower = max(map(len, held_out)) < min(map(len, training))
        return plan.wants_targets and (is_shallower or (len(names) == 1 and bool(is_made_up)))

    return frozenset(name for name in splits if lacks_classes(inside[name]))
