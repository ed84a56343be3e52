"""Asking a model, in a run folder or exported, about a stream of prepared cases."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.layers.threads import map_ahead, one_blas_thread
from nested_mil_tf.tasks.base import Answer
from tf_records.bag import Bag

# Limits instances times classes, since the outputs hold several numbers and strings for each.
_MOST_SCORES_IN_A_BATCH = 2**18
_BATCHES_AHEAD = 4
_CACHED_INSTANCES_A_BATCH = 512
# Each case is padded to its batch's largest. Padding may make a full batch this many times as big.
_MOST_PADDING = 4


def answers(
    served: Served, bags: Iterable[Bag], detail: Detail = Detail.ANSWER, is_cached: bool = False
) -> Iterator[tuple[Bag, Answer]]:
    """Yields each case with its answer, in order. Their photos must have been prepared.

    If their features are in the cache (`is_cached`), no backbone sets the pace, and larger batches
    are quicker.
    """

    def answer_batch(batch: Sequence[Bag]) -> Iterator[tuple[Bag, Answer]]:
        return zip(batch, served.answer(batch, detail), strict=True)

    # The model works ahead, while this thread reads cases and its caller looks for reused photos.
    batches = _batches(bags, served.card, is_cached)
    with nullcontext() if is_cached else one_blas_thread():
        for answered in map_ahead(answer_batch, batches, lead=1 if is_cached else _BATCHES_AHEAD):
            yield from answered


def _batches(bags: Iterable[Bag], card: ModelCard, is_cached: bool) -> Iterator[list[Bag]]:
    """Groups the cases into batches of a bounded number of instances, or of one larger case."""
    most_instances = input_for(card).instances_per_request
    if is_cached:
        most_instances = max(most_instances, _CACHED_INSTANCES_A_BATCH)
    scores_per_instance = sum(len(target.classes) or 1 for target in card.targets)
    most_instances = min(most_instances, _MOST_SCORES_IN_A_BATCH // scores_per_instance)
    batch: list[Bag] = []
    batch_size = largest = 0
    for bag in bags:
        instance_count = len(bag.photos) + sum(len(vectors.values) for vectors in bag.vectors)
        padded_size = (len(batch) + 1) * max(largest, instance_count)
        is_too_uneven = padded_size > _MOST_PADDING * most_instances
        if batch and (batch_size + instance_count > most_instances or is_too_uneven):
            yield batch
            batch = []
            batch_size = largest = 0
        batch.append(bag)
        # A case of columns alone takes room too.
        batch_size += max(instance_count, 1)
        largest = max(largest, instance_count)
    if batch:
        yield batch
