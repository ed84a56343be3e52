"""A model's outputs as a caller sees them. Imports no TensorFlow.

They are named as in the SavedModel's signatures, and their texts are bytes. An `Answer` is one
case's part of each. With several targets, each target's answer has its name as a prefix.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from nested_mil_tf.inference.model_card import ModelCard, target_prefix, without_prefix
from nested_mil_tf.review.reasons import CHECKS, SEPARATOR, NoAnswer
from nested_mil_tf.tasks import TASKS, Task
from nested_mil_tf.tasks.base import Answer
from tf_records.schema import TargetSpec

# The values of the output `status` that don't name a photo's trouble.
OK = "ok"
NO_PHOTOS = "no_photos"


def task_of(target: TargetSpec) -> Task:
    """Returns the task that reads this target's outputs."""
    return TASKS[target.task](target.classes)


def word_outputs(numeric: Mapping[str, np.ndarray], card: ModelCard) -> dict[str, np.ndarray]:
    """Returns the scoring graph's outputs [cases, ...] with names for positions and booleans.

    A class or a view gets its name, and the mask of reasons for review becomes one text. Its twin
    in a SavedModel is in exports/serving_graph.py.
    """
    outputs = dict(numeric)
    for target in card.targets:
        for name, texts in task_of(target).text_outputs(without_prefix(numeric, target)).items():
            outputs[target_prefix(target) + name] = texts
    # NO_VIEW, which is -1, picks the empty name at the end.
    view_names = np.array([view.encode() for view in (*card.sub_bags, "")], object)
    for name in outputs.keys() & {"ask_for", "photo_sub_bags"}:
        outputs[name] = view_names[outputs[name]]
    reasons = outputs.pop("reasons")
    outputs["review"] = np.asarray(reasons.any(axis=1))
    outputs["review_reason"] = _marked_names(reasons, list(CHECKS))
    in_doubt = outputs.pop("in_doubt")
    if len(card.targets) > 1:
        outputs["review_targets"] = _marked_names(in_doubt, card.target_names)
    statuses = np.where(outputs.pop("answered"), OK.encode(), NO_PHOTOS.encode())
    outputs["status"] = statuses.astype(object)
    return outputs


def split_by_case(outputs: Mapping[str, np.ndarray]) -> Iterator[Answer]:
    """Yields each case's part of a batch's worded outputs."""
    for case in range(len(outputs["status"])):
        yield {name: values[case] for name, values in outputs.items()}


def review_reasons(answer: Answer) -> list[str]:
    """Returns the reasons for review that the model's graph gave.

    Reused photos are never among them, since prediction/rows.py looks for those afterwards.
    """
    text = answer["review_reason"].decode()
    return text.split(SEPARATOR) if text else []


def is_answered(answer: Answer) -> bool:
    """Whether the model had anything to answer from: a usable instance, or a filled cell."""
    return NoAnswer.reason not in review_reasons(answer)


def is_target_flagged(answer: Answer, target: TargetSpec) -> bool:
    """Whether the model gave this target any reason for review, and not only low confidence."""
    # A model's only target has no name, and every reason is its own.
    if not target.name:
        return bool(answer["review"])
    # A name may itself hold the separator, so the text can't be split.
    listed = answer["review_targets"].decode()
    return f"{SEPARATOR}{target.name}{SEPARATOR}" in f"{SEPARATOR}{listed}{SEPARATOR}"


def estimates_in(answer: Answer, target: TargetSpec) -> np.ndarray:
    """Returns a target's estimates: its classes' probabilities, or an amount and its interval."""
    return task_of(target).estimates_in(without_prefix(answer, target))


def _marked_names(marks: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Returns, for each row of `marks` [cases, names], one text of the names that it marks."""
    texts = [SEPARATOR.join(compress(names, row)).encode() for row in marks]
    return np.array(texts, object)
