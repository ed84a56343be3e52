"""Two accounts of one id: whether they are of one case, how they differ, and both as one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tf_records.bag import ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag, Photo, Vectors
from tf_records.reviews import review_in, without_review
from tf_records.shards import photo_hash

Facts = dict[tuple[Hashable, ...], object]
"""All that is known of a case. A key starts with what a user calls that kind of fact."""

_Instance = TypeVar("_Instance", Photo, Vectors)
_NO_VIEW = (ONLY_SUB_BAG, UNTAGGED_SUB_BAG)


def is_stranger(stored: Bag, new: Bag, holders: Mapping[str, int]) -> bool:
    """Whether they have wholly other photos or vectors.

    `holders` counts the stored cases that have each photo: one that others have proves nothing.
    """
    ours, theirs = ({_identity(own) for own in _instances(bag)} for bag in (stored, new))
    if ours <= theirs or theirs <= ours:
        return False
    return all(holders.get(digest, 1) > 1 for digest in ours & theirs)


def merged(stored: Bag, new: Bag) -> Bag:
    """What `new` says, and what it is silent about as it was. Both hold prepared photos."""
    labels = stored.labels if new.labels is None else new.labels
    unsure = tuple(x for x in new.unsure_labels or stored.unsure_labels if x not in (labels or ()))
    # A case that had its target before it was reviewed was not brought in for being hard.
    is_reviewed = review_in(new.metadata)
    had_target = stored.further or (stored.labels, stored.value) != (None, None)
    metadata = without_review(new.metadata) if had_target else new.metadata
    photos = []
    for old, listed in _pairs(stored.photos, new.photos, _identity, lambda p: (p.sub_bag, p.name)):
        photo = _placed(old, listed)
        if old.content == listed.content:
            boxes = old.boxes if listed.boxes is None else listed.boxes
            proposals = old.proposals if listed.proposals is None else listed.proposals
            photo = replace(photo, name=old.name, boxes=boxes, proposals=proposals)
        if photo.boxes:
            true = tuple(box for box in photo.boxes if box.label in (*(labels or ()), *unsure))
            photo = replace(photo, boxes=true or None)
        photos.append(photo)
    rows: dict[str, list[np.ndarray]] = defaultdict(list)
    for pair in _pairs(_rows(stored), _rows(new), _identity):
        rows[_placed(*pair).sub_bag].append(pair[1].values)
    return Bag(
        id=stored.id,
        labels=labels,
        photos=tuple(sorted(photos, key=lambda photo: photo.sub_bag)),
        vectors=tuple(Vectors(view, np.concatenate(rows[view])) for view in sorted(rows)),
        unsure_labels=unsure,
        captions=new.captions or stored.captions,
        split=stored.split,
        group=new.group or stored.group,
        metadata={**stored.metadata, **metadata},
        value=stored.value if new.value is None else new.value,
        columns={**stored.columns, **new.columns},
        date=stored.date if is_reviewed and stored.date else new.date or stored.date,
        further={**stored.further, **new.further},
    )


def facts(bag: Bag) -> Facts:
    found: Facts = {
        ("the label",): None if bag.labels is None else tuple(sorted(bag.labels)),
        ("the amount",): bag.value,
        ("the group",): bag.group,
        ("the date",): bag.date,
        ("captions",): bag.captions or None,
        **{("the label", name): "unsure" for name in bag.unsure_labels},
        **{(f"the column {name!r}",): cell for name, cell in bag.columns.items()},
        **{
            (f"the target {name!r}",): sorted(own) if isinstance(own, Sequence) else own
            for name, own in bag.further.items()
        },
        **{("metadata", name): cell for name, cell in bag.metadata.items()},
    }
    copies = Counter[str]()
    for own in _instances(bag):
        copies[digest := _identity(own)] += 1
        key = digest, copies[digest]
        found["photos" if bag.photos else "vectors", key] = True
        found["views", key] = None if own.sub_bag in _NO_VIEW else own.sub_bag
        if isinstance(own, Photo) and own.boxes is not None:
            found["boxes", key] = [(box.label, _as_stored(box.corners)) for box in own.boxes]
        if isinstance(own, Photo) and own.proposals is not None:
            found["proposals", key] = _as_stored(own.proposals)
    return {key: fact for key, fact in found.items() if fact is not None}


def differences(first: Facts, second: Facts) -> list[tuple[Hashable, ...]]:
    return [key for key in first | second if first.get(key) != second.get(key)]


def _pairs(
    stored: Sequence[_Instance], new: Sequence[_Instance], *keys: Callable[[_Instance], Hashable]
) -> list[tuple[_Instance, _Instance]]:
    """Each stored instance with the new one that stands for it, by the first key that finds one.

    The other new ones follow. An instance without a partner is its own.
    """
    partners: dict[int, _Instance] = {}
    spare = dict(enumerate(new))
    for key in keys:
        waiting: dict[Hashable, list[int]] = defaultdict(list)
        for at in reversed(spare):
            waiting[key(spare[at])].append(at)
        for at, own in enumerate(stored):
            if at not in partners and (found := waiting[key(own)]):
                partners[at] = spare.pop(found.pop())
    paired = [(own, partners.get(at, own)) for at, own in enumerate(stored)]
    return paired + [(own, own) for own in spare.values()]


def _placed(stored: _Instance, new: _Instance) -> _Instance:
    return replace(new, sub_bag=stored.sub_bag) if new.sub_bag in _NO_VIEW else new


def _instances(bag: Bag) -> list[Photo | Vectors]:
    return [*bag.photos, *_rows(bag)]


def _rows(bag: Bag) -> list[Vectors]:
    return [Vectors(part.sub_bag, row[None]) for part in bag.vectors for row in part.values]


def _identity(own: Photo | Vectors) -> str:
    content = own.content if isinstance(own, Photo) else _as_stored(own.values)
    return photo_hash(content) if isinstance(content, bytes) else content


def _as_stored(numbers: Sequence[float] | np.ndarray) -> bytes:
    return np.asarray(numbers, np.float32).tobytes()
