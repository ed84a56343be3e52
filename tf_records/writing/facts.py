"""A case as a flat set of facts, so that two accounts of it can be compared fact by fact."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from tf_records.bag import ANNOTATED_TARGET, ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag, Photo, Vectors
from tf_records.photos.metadata import without_metadata
from tf_records.schema import Schema
from tf_records.writing.shards import photo_hash

NO_VIEW = (ONLY_SUB_BAG, UNTAGGED_SUB_BAG)
"""The sub-bags that say nothing of an instance's view."""

_Instance = TypeVar("_Instance", bound=Photo | Vectors)


class Fact(NamedTuple):
    """One thing that can be known of a case, such as its cell in one column."""

    kind: Literal[
        "target", "unsure label", "column", "metadata", "group", "date", "captions",
        "photos", "vectors", "views", "boxes", "proposals",
    ]  # fmt: skip
    which: Hashable = None
    """A target's position, a label, a column's name, or an instance's `InstanceKey`."""


class InstanceKey(NamedTuple):
    """Tells an instance from the others of its case by content, since names and order change."""

    content_hash: str
    copy_number: int
    """Counts from 1 among the case's instances of equal content, as when a photo is there twice."""


Facts = dict[Fact, object]
"""The value of each fact that is known of a case."""


def target_facts(bag: Bag) -> Facts:
    """Returns the case's known targets. The order of labels means nothing, so they are sorted."""
    known: Facts = {}
    for position, value in enumerate(bag.targets):
        if value is not None:
            known[Fact("target", position)] = sorted(value) if isinstance(value, tuple) else value
    return known


def facts(bag: Bag) -> Facts:
    """Returns all that is known of a case, except its split."""
    found = target_facts(bag)
    found[Fact("group")] = bag.group
    found[Fact("date")] = bag.date
    found[Fact("captions")] = bag.captions or None
    found |= {Fact("unsure label", label): True for label in bag.unsure_labels}
    found |= {Fact("column", name): cell for name, cell in bag.columns.items()}
    found |= {Fact("metadata", name): cell for name, cell in bag.metadata.items()}
    for key, instance in _with_keys(instances_of(bag)):
        found[Fact("photos" if bag.photos else "vectors", key)] = True
        found[Fact("views", key)] = None if instance.sub_bag in NO_VIEW else instance.sub_bag
        if not isinstance(instance, Photo):
            continue
        if instance.boxes is not None:
            boxes = [(box.label, _float32_bytes(box.corners)) for box in instance.boxes]
            found[Fact("boxes", key)] = boxes
        if instance.proposals is not None:
            found[Fact("proposals", key)] = _float32_bytes(instance.proposals)
    return {fact: value for fact, value in found.items() if value is not None}


def differences(first: Facts, second: Facts) -> list[Fact]:
    """Returns the facts that have different values, or that only one of the two knows."""
    return [fact for fact in first | second if first.get(fact) != second.get(fact)]


def without_facts(bag: Bag, dropped: Collection[Fact]) -> Bag:
    """Returns the case as a source that is silent about these facts would give it."""
    if not dropped:
        return bag
    targets = tuple(
        None if Fact("target", position) in dropped else value
        for position, value in enumerate(bag.targets)
    )
    photos = tuple(
        replace(
            photo,
            sub_bag=UNTAGGED_SUB_BAG if Fact("views", key) in dropped else photo.sub_bag,
            boxes=None if Fact("boxes", key) in dropped else photo.boxes,
            proposals=None if Fact("proposals", key) in dropped else photo.proposals,
        )
        for key, photo in _with_keys(bag.photos)
    )
    columns = {
        name: cell for name, cell in bag.columns.items() if Fact("column", name) not in dropped
    }
    metadata = {
        name: cell for name, cell in bag.metadata.items() if Fact("metadata", name) not in dropped
    }
    return replace(
        bag,
        targets=targets,
        photos=photos,
        group=None if Fact("group") in dropped else bag.group,
        date=None if Fact("date") in dropped else bag.date,
        captions=() if Fact("captions") in dropped else bag.captions,
        columns=columns,
        metadata=metadata,
    )


def fact_name(fact: Fact, schema: Schema) -> str:
    """Returns what a message calls this kind of fact, such as "the column 'age'" or "boxes"."""
    if fact.kind == "unsure label":
        return fact_name(Fact("target", ANNOTATED_TARGET), schema)
    if fact.kind == "target":
        assert isinstance(fact.which, int)
        target = schema.targets[fact.which]
        if target.name:
            return f"the target {target.name!r}"
        return "the amount" if target.amount else "the label"
    if fact.kind == "column":
        return f"the column {fact.which!r}"
    return f"the {fact.kind}" if fact.kind in ("group", "date") else fact.kind


def instances_of(bag: Bag) -> list[Photo | Vectors]:
    return [*bag.photos, *single_vectors(bag)]


def single_vectors(bag: Bag) -> list[Vectors]:
    """Returns each of the bag's vectors by itself, with values of shape [1, width]."""
    return [Vectors(part.sub_bag, row[None]) for part in bag.vectors for row in part.values]


def content_hash(instance: Photo | Vectors) -> str:
    """Returns the hash of an instance's bytes. For a photo that holds a path, it is that path."""
    if isinstance(instance, Vectors):
        return photo_hash(_float32_bytes(instance.values))
    content = instance.content
    # Records of earlier versions hold small photos with their metadata.
    return photo_hash(without_metadata(content)) if isinstance(content, bytes) else content


def _with_keys(instances: Iterable[_Instance]) -> Iterator[tuple[InstanceKey, _Instance]]:
    """Yields each instance with its key."""
    copies: Counter[str] = Counter()
    for instance in instances:
        digest = content_hash(instance)
        copies[digest] += 1
        yield InstanceKey(digest, copies[digest]), instance


def _float32_bytes(numbers: Sequence[float] | np.ndarray) -> bytes:
    """Returns numbers at the precision that a shard has, so that stored and new ones compare."""
    return np.asarray(numbers, np.float32).tobytes()
