"""Giving a case's labels the spelling that their classes already have."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tf_records.bag import Answer, Bag, Photo

Speller = Callable[[str, str], str]
"""Takes a label, and the name of its target if that is a further one."""


def labels_by_target(bags: Iterable[Bag]) -> dict[str, set[str]]:
    """Returns every label that the cases have. The first target's name is blank here."""
    labels: dict[str, set[str]] = defaultdict(set)
    for bag in bags:
        labels[""].update(bag.labels or (), bag.unsure_labels)
        labels[""].update(box.label for photo in bag.photos for box in photo.boxes or ())
        for target, answer in bag.further.items():
            if isinstance(answer, Sequence):
                labels[target].update(answer)
    return labels


def respelt(bag: Bag, spelt: Speller) -> Bag:
    def labels(own: Sequence[str], target: str = "") -> tuple[str, ...]:
        return tuple(spelt(label, target) for label in own)

    def answer(own: Answer, target: str) -> Answer:
        return labels(own, target) if isinstance(own, Sequence) else own

    def photo(own: Photo) -> Photo:
        boxes = own.boxes and tuple(replace(box, label=spelt(box.label, "")) for box in own.boxes)
        return replace(own, boxes=boxes)

    return replace(
        bag,
        labels=bag.labels and labels(bag.labels),
        unsure_labels=labels(bag.unsure_labels),
        photos=tuple(map(photo, bag.photos)),
        further={target: answer(own, target) for target, own in bag.further.items()},
    )
