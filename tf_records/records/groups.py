"""The cases that must stay in one split or fold: those of a group, and those that share a photo."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Protocol

# A photo in more than the first share of all groups is a stock photo, and no joined group may
# exceed the second. Past them, joining would leave too few groups to make splits of.
_STOCK_PHOTO_SHARE = 0.1
_LARGEST_JOINED_SHARE = 0.25
# This many groups may be joined, however few there are in all.
_ALWAYS_JOINED = 5


class Group(NamedTuple):
    """The key of a group. A case without one is a group by itself, named by its id."""

    name: str
    is_lone_bag: bool
    """Keeps such a case apart from a group whose name equals its id."""


class Member(Protocol):
    """What grouping needs to know of a case."""

    @property
    def id(self) -> str: ...

    @property
    def group(self) -> str | None: ...

    @property
    def split(self) -> str | None: ...

    @property
    def photo_hashes(self) -> Sequence[str]: ...


def stated_group(bag: Member) -> Group:
    """Returns the group that the source gave a case, before any are joined."""
    if bag.group is None:
        return Group(bag.id, is_lone_bag=True)
    return Group(bag.group, is_lone_bag=False)


def joined_groups(bags: Sequence[Member], across_splits: bool = False) -> list[Group]:
    """Returns each bag's group. Groups that share a photo become the one whose name sorts first.

    A stock photo joins nothing, and no joined group grows too large. Groups in different splits
    are joined only with `across_splits`.
    """
    stated = [stated_group(bag) for bag in bags]
    groups_by_photo = _groups_by_shared_photo(bags)
    if not groups_by_photo:
        return stated
    splits: dict[Group, set[str]] = {
        group: set() for groups in groups_by_photo.values() for group in groups
    }
    if not across_splits:
        for bag, group in zip(bags, stated, strict=True):
            if group in splits and bag.split and bag.split != "unused":
                splits[group].add(bag.split)
    group_count = len(set(stated))
    joiner = _GroupJoiner(splits, group_count)
    for digest in sorted(groups_by_photo.keys() - _stock_among(groups_by_photo, group_count)):
        # One group for each set that has this photo. There are several if `try_join` refuses.
        representatives: list[Group] = []
        for group in sorted(groups_by_photo[digest]):
            if not any(joiner.try_join(other, group) for other in representatives):
                representatives.append(group)
    return [joiner.leaders.get(group, group) for group in stated]


def stock_photos(bags: Sequence[Member]) -> set[str]:
    """Returns the hashes of photos, like a "no photo" picture, that too many groups have."""
    groups_by_photo = _groups_by_shared_photo(bags)
    if not groups_by_photo:
        return set()
    return _stock_among(groups_by_photo, group_count=len(set(map(stated_group, bags))))


def bags_by_repeated_photo(bags: Sequence[Member]) -> dict[str, list[int]]:
    """Returns, by hash, the positions of the bags with each photo that is there more than once."""
    counts = Counter(chain.from_iterable(bag.photo_hashes for bag in bags))
    repeated = {digest for digest, count in counts.items() if count > 1}
    positions: dict[str, list[int]] = defaultdict(list)
    for position, bag in enumerate(bags):
        for digest in repeated.intersection(bag.photo_hashes):
            positions[digest].append(position)
    return positions


class _GroupJoiner:
    """A union-find over groups, in which each set is led by the group that sorts first."""

    def __init__(self, splits: dict[Group, set[str]], group_count: int) -> None:
        """Starts with each group of `splits` alone, which gives the splits that it is bound to.

        Those are the groups that may be joined, and `group_count` counts the others too.
        """
        self.leaders = {group: group for group in splits}
        self._members = {group: [group] for group in splits}
        self._splits = splits
        self._largest = max(_ALWAYS_JOINED, _LARGEST_JOINED_SHARE * group_count)

    def try_join(self, first: Group, second: Group) -> bool:
        """Joins two groups' sets, and returns whether they are one set afterwards.

        It refuses if the joined set would be too large, or would have cases in two splits.
        """
        leader, follower = sorted((self.leaders[first], self.leaders[second]))
        if leader == follower:
            return True
        size = len(self._members[leader]) + len(self._members[follower])
        splits = self._splits[leader] | self._splits[follower]
        if size > self._largest or len(splits) > 1:
            return False
        self._splits[leader] = splits
        for group in self._members.pop(follower):
            self.leaders[group] = leader
            self._members[leader].append(group)
        return True


def _stock_among(groups_by_photo: Mapping[str, set[Group]], group_count: int) -> set[str]:
    """Returns the hashes of the photos that too many of all `group_count` groups have."""
    most = max(_ALWAYS_JOINED, _STOCK_PHOTO_SHARE * group_count)
    return {digest for digest, groups in groups_by_photo.items() if len(groups) > most}


def _groups_by_shared_photo(bags: Sequence[Member]) -> dict[str, set[Group]]:
    """Returns the groups that have each photo, by its hash, for the photos that several have."""
    groups_by_photo = {
        digest: {stated_group(bags[position]) for position in positions}
        for digest, positions in bags_by_repeated_photo(bags).items()
    }
    return {digest: groups for digest, groups in groups_by_photo.items() if len(groups) > 1}
