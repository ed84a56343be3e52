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


def with_evidence(
    predictions: Sequence[Prediction], model: Served, earlier: EarlierPhotos, *, explain: bool
) -> list[Prediction]:
    """Returns the predictions, with evidence and similar cases for those that someone will see.

    With `explain` that is all of them, and they were answered with their evidence. Otherwise it is
    those that need a person, which are now answered again.
    """
    completed = list(predictions)
    shown = [position for position, one in enumerate(predictions) if explain or one.needs_person]
    answered = [(predictions[position].bag, predictions[position].answer) for position in shown]
    similar_by_case = earlier.similar_cases(answered)
    if not explain:
        answered = list(answers(model, [bag for bag, _ in answered], Detail.REGIONS))
    for position, (_, answer), similar in zip(shown, answered, similar_by_case, strict=True):
        completed[position] = predictions[position]._replace(answer=answer, similar=similar)
    return completed
