"""Where a stream over squares starts from.

Of thousands of squares, only the winner of the max gets a gradient, so from random weights a small
mark is never found. A class starts as the mean direction of the squares on its boxes. Without
boxes it is that of its bags' oddest squares, and then of those most like that mean, a few times
over, as in MI-ACE (Zare, Jiao and Glenn, 2018).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nested_mil_tf.encoders.regions import has_area
from nested_mil_tf.methods.miml.annotations import privileged_extras
from nested_mil_tf.methods.miml.boxes import match_regions
from nested_mil_tf.methods.nested.square_stream import SquareStream
from nested_mil_tf.train_loop.feeds import on_host
from nested_mil_tf.train_loop.trial_data import TrialData

_ROUNDS, _SQUARES_A_BAG = 6, 3
_PHOTOS_A_SAMPLE = 100
_LEAST_ORDINARY_BAGS = 5
_MARGIN = 3.0
"""The logit of an average bag with the class, and minus that of one without."""


def start_stream(network: SquareStream, data: TrialData) -> None:
    trial = data.trial
    targets = trial.workspace.task.truth(trial.records, trial.train).targets
    marks = targets * network.trained_outputs > 0
    ordinary = trial.train[~marks.any(axis=1)]
    usual = _sample(data, ordinary if len(ordinary) >= _LEAST_ORDINARY_BAGS else trial.train)
    network.whitener.adapt(
        lambda: (
            network.encoder.squares(batch.instances)[has_area(batch.extras["regions"])].numpy()
            for batch in data.feed()(data.whole_bag_plans(usual))
        )
    )
    others = list(_bags(network, data, usual))
    kernel, bias = np.zeros((network.width, marks.shape[1])), np.zeros(marks.shape[1])
    for label in np.flatnonzero(marks.any(axis=0)):
        own = list(_bags(network, data, _sample(data, trial.train[marks[:, label]])))
        boxed = np.concatenate([bag.squares[bag.on_box[:, label]] for bag in own])
        direction = boxed.mean(axis=0) if len(boxed) else _shared_oddity(own)
        rivals = [bag for bag in others if not bag.targets[label]]
        high, low = (
            np.mean([(bag.squares @ direction).max() for bag in bags] or [0])
            for bags in (own, rivals)
        )
        gain = 2 * _MARGIN / max(high - low, abs(high) / 10, 1e-6)
        kernel[:, label], bias[label] = gain * direction, -gain * (high + low) / 2
    network.stream.kernels[0].assign(kernel)
    network.stream.biases[0].assign(bias)


class _Squares(NamedTuple):
    """Of one bag."""

    squares: np.ndarray
    """Whitened, and scaled to one length as the stream scales them."""
    oddness: np.ndarray
    on_box: np.ndarray
    """[squares, classes]."""
    targets: np.ndarray


def _shared_oddity(bags: list[_Squares]) -> np.ndarray:
    scores = [bag.oddness for bag in bags]
    for _ in range(_ROUNDS):
        best = [
            bag.squares[np.argsort(-own)[:_SQUARES_A_BAG]]
            for bag, own in zip(bags, scores, strict=True)
        ]
        direction = np.concatenate(best).mean(axis=0)
        scores = [bag.squares @ direction for bag in bags]
    return direction


def _sample(data: TrialData, bags: np.ndarray) -> np.ndarray:
    """Evenly spread, and few enough for their squares to be held in memory."""
    return bags[:: -(-data.trial.records.counts[bags].sum() // _PHOTOS_A_SAMPLE)]


def _bags(network: SquareStream, data: TrialData, bags: np.ndarray) -> Iterator[_Squares]:
    config = data.trial.config
    is_direct = config.privileged == "boxes" and not config.uses_slack
    feed = data.feed(extras=privileged_extras(data.trial) if is_direct else ())
    for batch in map(on_host, feed(data.whole_bag_plans(bags))):
        embedded = network.embed(batch.instances, batch.slots, batch.extras)
        rows = network.rows_by_bag(embedded, batch.slots, batch.extras).numpy()
        on_box = np.zeros((*rows.shape, batch.targets.shape[1]), bool)
        if is_direct:
            boxes = (
                batch.extras[name] for name in ("regions", "boxes", "box_classes", "annotated")
            )
            corners, boxed, classes, annotated = boxes
            on_box = match_regions(
                corners, boxed, classes, annotated, rows, True, network.share_of_best_iou
            ).on_box.numpy()
        flat = embedded.numpy().reshape(-1, network.width)
        for own, matched, targets in zip(rows, on_box, batch.targets.numpy(), strict=True):
            squares = flat[own[own >= 0]]
            oddness = np.sqrt(np.mean(squares**2, axis=1) + 1e-6)
            yield _Squares(squares / oddness[:, None], oddness, matched[own >= 0], targets)
