"""A stored case and a source's case of the same id: whether they are one, and how to merge them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tf_records.bag import ANNOTATED_TARGET, Bag, Photo, Vectors, labels_in
from tf_records.reviews import DECISION_COLUMNS, metadata_for_labelled_case, review_in
from tf_records.writing.facts import (
    NO_VIEW,
    content_hash,
    instances_of,
    single_vectors,
    target_facts,
)

_Instance = TypeVar("_Instance", Photo, Vectors)


def is_another_case(stored: Bag, new: Bag, cases_per_photo: Mapping[str, int]) -> bool:
    """Whether the two have wholly other photos or vectors, and so only share their id.

    `cases_per_photo` counts the stored cases by photo hash. A photo that several have, like a
    stock picture, does not show that the two are one.
    """
    stored_hashes = set(map(content_hash, instances_of(stored)))
    new_hashes = set(map(content_hash, instances_of(new)))
    if stored_hashes <= new_hashes or new_hashes <= stored_hashes:
        return False
    return all(cases_per_photo.get(digest, 1) > 1 for digest in stored_hashes & new_hashes)


def merged(stored: Bag, new: Bag) -> Bag:
    """Returns the stored case updated by `new`. What `new` leaves blank stays as it is stored.

    Both must hold prepared photos. The case keeps its split.
    """
    targets = tuple(
        old if value is None else value
        for old, value in zip(stored.targets, new.targets, strict=True)
    )
    labels = labels_in(targets[ANNOTATED_TARGET])
    unsure = tuple(name for name in new.unsure_labels or stored.unsure_labels if name not in labels)
    new_metadata = new.metadata
    if stored.has_target:
        new_metadata = metadata_for_labelled_case(new.metadata, stored.metadata)
    metadata = {**stored.metadata, **new_metadata}
    if target_facts(replace(stored, targets=targets)) != target_facts(stored):
        # Whoever decided the earlier targets did not decide these.
        for name in set(DECISION_COLUMNS) - set(new_metadata):
            metadata.pop(name, None)
    # A review does not change when a case happened.
    keeps_date = stored.date and review_in(new.metadata)
    return Bag(
        id=stored.id,
        targets=targets,
        photos=_merged_photos(stored.photos, new.photos, {*labels, *unsure}),
        vectors=_merged_vectors(single_vectors(stored), single_vectors(new)),
        unsure_labels=unsure,
        captions=new.captions or stored.captions,
        split=stored.split,
        group=new.group or stored.group,
        metadata=metadata,
        columns={**stored.columns, **new.columns},
        date=stored.date if keeps_date else new.date or stored.date,
    )


def _merged_photos(
    stored: Sequence[Photo], new: Sequence[Photo], labels: Collection[str]
) -> tuple[Photo, ...]:
    """Returns the photos of both, by view. Boxes of a class that is not in `labels` are dropped.

    A new photo takes the place of a stored one with the same bytes, or else the same view and name.
    """
    photos = []
    for old, given in _pair_up(
        stored, new, content_hash, lambda photo: (photo.sub_bag, photo.name)
    ):
        photo = replace(given, sub_bag=_view(old, given))
        if content_hash(old) == content_hash(given):
            boxes = old.boxes if given.boxes is None else given.boxes
            proposals = old.proposals if given.proposals is None else given.proposals
            photo = replace(photo, name=old.name, boxes=boxes, proposals=proposals)
        if photo.boxes:
            kept_boxes = tuple(box for box in photo.boxes if box.label in labels)
            photo = replace(photo, boxes=kept_boxes or None)
        photos.append(photo)
    return tuple(sorted(photos, key=lambda photo: photo.sub_bag))


def _merged_vectors(stored: Sequence[Vectors], new: Sequence[Vectors]) -> tuple[Vectors, ...]:
    """Returns the single vectors of both, each once, stacked by view."""
    rows_by_view: dict[str, list[np.ndarray]] = defaultdict(list)
    for old, given in _pair_up(stored, new, content_hash):
        rows_by_view[_view(old, given)].append(given.values)
    return tuple(Vectors(view, np.concatenate(rows_by_view[view])) for view in sorted(rows_by_view))


def _pair_up(
    stored: Sequence[_Instance], new: Sequence[_Instance], *keys: Callable[[_Instance], Hashable]
) -> list[tuple[_Instance, _Instance]]:
    """Pairs each stored instance with a new one of equal key, trying the `keys` in turn.

    The new instances that are left follow. An instance without a partner is paired with itself.
    """
    partners: dict[int, _Instance] = {}
    unpaired = dict(enumerate(new))
    for key in keys:
        candidates: dict[Hashable, list[int]] = defaultdict(list)
        for position in reversed(unpaired):  # So that `pop` gives the earliest.
            candidates[key(unpaired[position])].append(position)
        for position, instance in enumerate(stored):
            if position not in partners and (matches := candidates[key(instance)]):
                partners[position] = unpaired.pop(matches.pop())
    pairs = [(old, partners.get(position, old)) for position, old in enumerate(stored)]
    return pairs + [(instance, instance) for instance in unpaired.values()]


def _view(stored: _Instance, new: _Instance) -> str:
    """Returns the new instance's sub-bag, unless that names no view."""
    return stored.sub_bag if new.sub_bag in NO_VIEW else new.sub_bag
