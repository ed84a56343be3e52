"""What each view adds to held-out cases, found by hiding it."""

from collections.abc import Iterator

import numpy as np

from nested_mil_tf.review.view_worth import ViewWorth
from nested_mil_tf.tasks.base import Truth
from nested_mil_tf.trials.candidates import Part
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.pipeline.filling import EMPTY

_MOST_BAGS = 2000


def fit_view_worth(runner: TrialRunner, part: Part, seed: int) -> ViewWorth | None:
    task, records = runner.task, runner.records
    passes = list(_passes(runner, part, seed)) if records.counts.shape[1] > 1 else []
    if not passes:
        return None
    bags, shown, scores = (np.concatenate(own) for own in zip(*passes, strict=True))
    truth, tries = task.truth(records, bags), scores.shape[1]
    # In one call, so that all are judged at one calibration.
    repeated = Truth(*(np.repeat(own, tries, axis=0) for own in truth))
    losses = task.bag_losses(np.concatenate(scores), repeated).reshape(len(bags), tries)
    # The root keeps a few hopeless cases from outweighing those that a view would settle.
    doubt = np.sqrt(np.maximum(losses, 0))
    can_hide = shown & (shown.sum(axis=1, keepdims=True) > 1)
    gains = np.where(can_hide, doubt[:, 1:] - doubt[:, :1], np.nan)
    return ViewWorth.fitted(truth.targets * task.marks_classes, shown, gains)


def _passes(
    runner: TrialRunner, part: Part, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Bags; the views shown; and scores [bags, 1 + sub_bags, outputs] with all of those, and then
    without each. A bag comes whole, and again with some views hidden, as a flagged one might."""
    random = np.random.default_rng(seed)
    for trial in part.trials:
        network, data = runner.opened(trial)
        head = data.head(network)
        bags = np.sort(random.permutation(trial.fold[1])[: _MOST_BAGS // len(part.trials)])
        for layout, batch in data.embedded(network, bags):
            present = runner.records.counts[layout.bags] > 0
            count = present.shape[1]
            fewer = present & (random.random(present.shape) < 0.6)
            everyone = np.ones(len(present), bool)
            is_new = (fewer != present).any(axis=1) & (fewer.sum(axis=1) > 1)
            for shown, kept in ((present, everyone), (fewer, is_new)):
                if not kept.any():
                    continue
                tries = [shown, *(shown & (np.arange(count) != view) for view in range(count))]
                slots = [np.where(own[..., None], layout.slots, EMPTY) for own in tries]
                scores = np.stack([head(batch._replace(slots=own)) for own in slots], axis=1)
                yield layout.bags[kept], shown[kept], scores[kept]
