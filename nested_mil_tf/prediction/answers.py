"""Asking a model, in a run folder or exported, about a stream of prepared bags."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from nested_mil_tf.encoders.instances import holding
from nested_mil_tf.inference.answer_kinds import Answer
from nested_mil_tf.inference.interface import ANSWER, DESCRIBE, EXPLAIN, OK, Interface, Served
from nested_mil_tf.review.photo_index import Described
from nested_mil_tf.review.reasons import SEPARATOR, NoAnswer
from tf_records.bag import ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag
from tf_records.errors import InputError

# A request holds several numbers and strings for each instance and output.
_MOST_SCORES = 2**18


def check_fits(bag: Bag, interface: Interface) -> None:
    """Refuses a bag of a kind that the model was not trained on."""
    takes = interface.instances.described()
    if other := holding(bag) - {takes}:
        raise InputError(
            f"Case {bag.id!r} has {other.pop()}, and this model takes {takes}. "
            "Give data like its training data."
        )
    places = [(p.sub_bag, p.origin) for p in bag.photos] + [
        (v.sub_bag, f"Case {bag.id!r}") for v in bag.vectors
    ]
    for name, place in places:
        if not knows_view(interface, name):
            name = _as_served(name, interface)
            problem = (
                "no view is named" if name == UNTAGGED_SUB_BAG else f"view {name!r} is unknown"
            )
            raise InputError(
                f"{place}: {problem}, and this model was trained on "
                f"{', '.join(interface.sub_bags)}. "
                "Put one of those in the sub_bag column, remove the row, or train with this view."
            )


def knows_view(interface: Interface, sub_bag: str) -> bool:
    name = _as_served(sub_bag, interface)
    is_tagged_there = name == UNTAGGED_SUB_BAG and interface.tags_photos
    return not interface.reads_sub_bags or name in interface.sub_bags or is_tagged_there


def _as_served(sub_bag: str, interface: Interface) -> str:
    """A source that names no views calls them all by one name."""
    is_unnamed = sub_bag == ONLY_SUB_BAG and sub_bag not in interface.sub_bags
    return UNTAGGED_SUB_BAG if is_unnamed else sub_bag


def answers(
    served: Served, bags: Iterable[Bag], explain: bool, explaining: str = EXPLAIN
) -> Iterator[tuple[Bag, Answer]]:
    plain = DESCRIBE if served.interface.describes_photos else ANSWER

    def answered(batch: Sequence[Bag]) -> list[tuple[Bag, Answer]]:
        outputs = served.answer(
            explaining if explain else plain, request_for(batch, served.interface)
        )
        return [(bag, {n: own[row] for n, own in outputs.items()}) for row, bag in enumerate(batch)]

    # The model works on one batch while the next is read, and the last is checked and written.
    with ThreadPoolExecutor(1) as model:
        under_way = deque[Future]()
        for batch in _batches(bags, served.interface):
            under_way.append(model.submit(answered, batch))
            if len(under_way) > 1:
                yield from under_way.popleft().result()
        for last in under_way:
            yield from last.result()


def _size(bag: Bag) -> int:
    return len(bag.photos) + sum(len(part.values) for part in bag.vectors)


def _batches(bags: Iterable[Bag], interface: Interface) -> Iterator[list[Bag]]:
    outputs = sum(len(own.classes) or 1 for own in interface.targets)
    full = min(interface.instances.instances_per_request, _MOST_SCORES // outputs)
    batch, size = list[Bag](), 0
    for bag in bags:
        if batch and size + _size(bag) > full:
            yield batch
            batch, size = [], 0
        batch.append(bag)
        size += max(_size(bag), 1)
    if batch:
        yield batch


def request_for(bags: Sequence[Bag], interface: Interface) -> dict[str, np.ndarray]:
    shape = (len(bags), max(1, *map(_size, bags)))
    mask = np.arange(shape[1]) < np.array([[_size(bag)] for bag in bags])

    def spread(values: np.ndarray) -> np.ndarray:
        padding = b"" if values.dtype == object else 0
        grid = np.full((*shape, *values.shape[1:]), padding, values.dtype)
        grid[mask] = values
        return grid

    names = [_as_served(name, interface) for bag in bags for name in bag.instance_sub_bags]
    arrays = interface.instances.arrays(bags) | {"sub_bags": np.array(names, object)}
    inputs = {name: spread(array) for name, array in arrays.items()}
    cells = [[bag.columns.get(column.name, "") for column in interface.columns] for bag in bags]
    return inputs | {"columns": np.array(cells, object)}


def is_answered(answer: Answer) -> bool:
    """Whether the model had anything to answer from, if only columns."""
    if "review_reason" not in answer:  # A version 1 export.
        return answer["status"].decode() == OK
    return NoAnswer.reason not in answer["review_reason"].decode().split(SEPARATOR)


def described_in(answer: Answer) -> Described:
    return Described(answer["photo_prints"], answer["photo_oddness"])
