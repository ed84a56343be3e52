"""The cases that must stay together: those of one `group`, and those that share a photo."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

# Shares of all groups. Past them, joining would leave too little to make splits of.
_STOCK_SHARE, _LARGEST_SHARE = 0.1, 0.25
_ALWAYS_JOINED = 5


class Group(NamedTuple):
    """A bag without a group is its own, apart from any group that is named like its id."""

    name: str
    is_lone_bag: bool


class Member(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def group(self) -> str | None: ...

    @property
    def split(self) -> str | None: ...

    @property
    def photo_hashes(self) -> Sequence[str]: ...


def joined_groups(bags: Sequence[Member], across_splits: bool = False) -> list[Group]:
    """Each bag's. Groups that share a photo go by the first of their names."""
    own = list(map(stated_group, bags))
    splits: dict[Group, set[str]] = {group: set() for group in own}
    for bag, group in zip(bags, own, strict=True):
        if bag.split and bag.split != "unused" and not across_splits:
            splits[group].add(bag.split)
    most = max(_ALWAYS_JOINED, _LARGEST_SHARE * len(splits))
    leaders = {group: group for group in own}
    followers = {group: [group] for group in own}

    def join(first: Group, second: Group) -> bool:
        first, second = sorted((leaders[first], leaders[second]))
        if first == second:
            return True
        size = len(followers[first]) + len(followers[second])
        if size > most or len(splits[first] | splits[second]) > 1:
            return False
        splits[first] |= splits[second]
        leaders.update(dict.fromkeys(followers[second], first))
        followers[first] += followers.pop(second)
        return True

    holders, stock = _holders(bags), stock_photos(bags)
    for digest in sorted(holders.keys() - stock):
        apart: list[Group] = []
        for group in sorted(holders[digest]):
            if not any(join(other, group) for other in apart):
                apart.append(group)
    return [leaders[group] for group in own]


def stock_photos(bags: Sequence[Member]) -> set[str]:
    """The hashes of those, like a "no photo" picture, that too many cases have to be of any one."""
    most = max(_ALWAYS_JOINED, _STOCK_SHARE * len(set(map(stated_group, bags))))
    return {digest for digest, groups in _holders(bags).items() if len(groups) > most}


def stated_group(bag: Member) -> Group:
    return Group(bag.id, True) if bag.group is None else Group(bag.group, False)


def _holders(bags: Sequence[Member]) -> dict[str, set[Group]]:
    """Of the photos that several groups have."""
    firsts: dict[str, Group] = {}
    holders: dict[str, set[Group]] = defaultdict(set)
    for bag in bags:
        group = stated_group(bag)
        for digest in bag.photo_hashes:
            if firsts.setdefault(digest, group) != group:
                holders[digest] |= {firsts[digest], group}
    return holders
