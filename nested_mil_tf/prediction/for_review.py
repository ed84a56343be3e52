"""Gives the cases that need a person the evidence that a reviewer is shown."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.rows import Prediction
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos

# Explaining several cases, or storing them, takes little longer than doing so for one.
_CASES_A_BATCH = 32


def in_batches(predictions: Iterable[Prediction]) -> Iterator[list[Prediction]]:
    remaining = iter(predictions)
    while batch := list(islice(remaining, _CASES_A_BATCH)):
        yield batch


def explained_for_review(model: Served, predictions: Sequence[Prediction]) -> list[Prediction]:
    """Returns the predictions, with those that need a person answered again, with evidence."""
    explained = list(predictions)
    positions = [
        position for position, prediction in enumerate(predictions) if prediction.needs_person
    ]
    answered = answers(model, [predictions[position].bag for position in positions], Detail.REGIONS)
    for position, (_, answer) in zip(positions, answered, strict=True):
        explained[position] = predictions[position]._replace(answer=answer)
    return explained


def with_similar_cases(
    predictions: Sequence[Prediction], earlier: EarlierPhotos, *, for_all: bool
) -> list[Prediction]:
    """Returns the predictions, with similar cases for all or for those that need a person."""
    completed = list(predictions)
    positions = [
        position
        for position, prediction in enumerate(predictions)
        if for_all or prediction.needs_person
    ]
    answered = [(predictions[position].bag, predictions[position].answer) for position in positions]
    for position, similar in zip(positions, earlier.similar_cases(answered), strict=True):
        completed[position] = predictions[position]._replace(similar=similar)
    return completed
