"""Two accounts of one id: whether they are of one case, how they differ, and both as one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tf_records.bag import ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag, Photo, Vectors
from tf_records.reviews import for_a_labelled_case, review_in
from tf_records.writing.shards import photo_hash

FactKey = tuple[Hashable, ...]
"""It starts with what a user calls that kind of fact."""
Facts = dict[FactKey, object]
"""All that is known of a case."""

AMOUNT = ("the amount",)
_LABEL, _GROUP, _DATE, _CAPTIONS = ("the label",), ("the group",), ("the date",), ("captions",)

_Instance = TypeVar("_Instance", Photo, Vectors)
_Any = TypeVar("_Any", bound=Photo | Vectors)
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
    is_reviewed = review_in(new.metadata)
    metadata = new.metadata
    if target_facts(stored):
        metadata = for_a_labelled_case(metadata, stored.metadata)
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


def target_key(name: str) -> FactKey:
    """Returns the key of a target after the first."""
    return (f"the target {name!r}",)


def _column_key(name: str) -> FactKey:
    return (f"the column {name!r}",)


def target_facts(bag: Bag) -> Facts:
    """Returns what is known of the case's targets."""
    found: Facts = {}
    if bag.labels is not None:
        found[_LABEL] = tuple(sorted(bag.labels))
    if bag.value is not None:
        found[AMOUNT] = bag.value
    for name, answer in bag.further.items():
        found[target_key(name)] = sorted(answer) if isinstance(answer, Sequence) else answer
    return found


def facts(bag: Bag) -> Facts:
    found: Facts = {
        **target_facts(bag),
        _GROUP: bag.group,
        _DATE: bag.date,
        _CAPTIONS: bag.captions or None,
        **{(*_LABEL, name): "unsure" for name in bag.unsure_labels},
        **{_column_key(name): cell for name, cell in bag.columns.items()},
        **{("metadata", name): cell for name, cell in bag.metadata.items()},
    }
    for key, instance in _keyed(_instances(bag)):
        found["photos" if bag.photos else "vectors", key] = True
        found["views", key] = None if instance.sub_bag in _NO_VIEW else instance.sub_bag
        if not isinstance(instance, Photo):
            continue
        if instance.boxes is not None:
            found["boxes", key] = [(box.label, _as_stored(box.corners)) for box in instance.boxes]
        if instance.proposals is not None:
            found["proposals", key] = _as_stored(instance.proposals)
    return {key: fact for key, fact in found.items() if fact is not None}


def without_facts(bag: Bag, keys: Collection[FactKey]) -> Bag:
    """Returns the case as a source that is silent about these facts would give it."""
    if not keys:
        return bag
    photos = [
        replace(
            photo,
            sub_bag=UNTAGGED_SUB_BAG if ("views", key) in keys else photo.sub_bag,
            boxes=None if ("boxes", key) in keys else photo.boxes,
            proposals=None if ("proposals", key) in keys else photo.proposals,
        )
        for key, photo in _keyed(bag.photos)
    ]
    return replace(
        bag,
        photos=tuple(photos),
        labels=None if _LABEL in keys else bag.labels,
        value=None if AMOUNT in keys else bag.value,
        group=None if _GROUP in keys else bag.group,
        date=None if _DATE in keys else bag.date,
        captions=() if _CAPTIONS in keys else bag.captions,
        further={name: it for name, it in bag.further.items() if target_key(name) not in keys},
        columns={name: it for name, it in bag.columns.items() if _column_key(name) not in keys},
        metadata={name: it for name, it in bag.metadata.items() if ("metadata", name) not in keys},
    )


def _keyed(instances: Iterable[_Any]) -> Iterator[tuple[tuple[str, int], _Any]]:
    """Gives each instance with its content's identity, and which copy of that content it is."""
    copies = Counter[str]()
    for instance in instances:
        copies[digest := _identity(instance)] += 1
        yield (digest, copies[digest]), instance


def differences(first: Facts, second: Facts) -> list[FactKey]:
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
