"""Asking a model, in a run folder or exported, about a stream of prepared cases."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.tasks.base import Answer
from tf_records.bag import Bag

# Limits instances times classes, since the outputs hold several numbers and strings for each.
_MOST_SCORES_IN_A_BATCH = 2**18


def answers(
    served: Served, bags: Iterable[Bag], detail: Detail = Detail.ANSWER
) -> Iterator[tuple[Bag, Answer]]:
    """Yields each case with its answer, in order. Their photos must have been prepared."""

    def answer_batch(batch: Sequence[Bag]) -> Iterator[tuple[Bag, Answer]]:
        return zip(batch, served.answer(batch, detail), strict=True)

    # The model works on one batch while this thread reads the next, and yields the previous one.
    with ThreadPoolExecutor(1) as model_thread:
        under_way = deque[Future]()
        for batch in _batches(bags, served.card):
            under_way.append(model_thread.submit(answer_batch, batch))
            if len(under_way) > 1:
                yield from under_way.popleft().result()
        for last in under_way:
            yield from last.result()


def _batches(bags: Iterable[Bag], card: ModelCard) -> Iterator[list[Bag]]:
    """Groups the cases into batches of a bounded number of instances, or of one larger case."""
    scores_per_instance = sum(len(target.classes) or 1 for target in card.targets)
    most_instances = min(
        input_for(card).instances_per_request,
        _MOST_SCORES_IN_A_BATCH // scores_per_instance,
    )
    batch: list[Bag] = []
    batch_size = 0
    for bag in bags:
        instance_count = len(bag.photos) + sum(len(vectors.values) for vectors in bag.vectors)
        if batch and batch_size + instance_count > most_instances:
            yield batch
            batch = []
            batch_size = 0
        batch.append(bag)
        # A case of columns alone takes room too.
        batch_size += max(instance_count, 1)
    if batch:
        yield batch
