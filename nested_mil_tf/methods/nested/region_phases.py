"""How a nested network with regions is trained: the stream over squares, and then the head.

A mark is the small part of a photo that shows a class, and an ordinary bag is one without any.

Of thousands of squares, only the winner of the max gets a gradient, so from random weights a small
mark is never found. The stream therefore starts from a direction for each class, which is the mean
of the squares on its boxes. Without boxes it is the mean of its bags' most unusual squares, and
then of those most like that mean, a few times over, as in MI-ACE (Zare, Jiao and Glenn, 2018).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nested_mil_tf.encoders.base import ExtrasLoader, InstanceLoader
from nested_mil_tf.encoders.feature_store import FeatureStore
from nested_mil_tf.encoders.regions import has_area
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.methods.miml.boxes import match_regions
from nested_mil_tf.methods.miml.phases import miml_phases
from nested_mil_tf.methods.miml.privileged import privileged_extras
from nested_mil_tf.methods.miml.stream import MEAN_SQUARE_EPSILON
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.phases import head_phase
from nested_mil_tf.methods.nested.region_network import RegionNetwork, SquareNetwork
from nested_mil_tf.train_loop.feeds import Batch, Feed, on_host
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import TrialData
from nested_mil_tf.train_loop.workspace import Memo
from tf_records.pipeline.batch_plans import BatchPlan, row_plan

_STREAM_EPOCHS = 6
_STREAM_PHOTOS_A_BATCH = 12
_STREAM_RATE = 2e-3
_PHOTOS_FOR_STATISTICS = 2000

_PHOTOS_A_SAMPLE = 100
_LEAST_ORDINARY_BAGS = 5
_MI_ACE_ROUNDS = 6
_MI_ACE_SQUARES_A_BAG = 3
_STARTING_LOGIT = 3.0
"""The starting logit of an average bag with the class, and minus that of one without."""


def region_phases(network: RegionNetwork, trial: Trial[NestedConfig]) -> Iterator[Phase]:
    """Yields the stream's phase and the head's, then any slack turns and the head's again.

    So a trial with a slack stream begins with the phases of one without, and can go on from it.
    """
    counts = trial.records.counts
    # The mark may be in any one photo, so none is ever left out.
    slots = np.maximum(counts.max(axis=0), 1).tolist()
    most_photos_a_bag = int(counts.sum(axis=1).max())
    stream_config = replace(
        network.squares.config,
        slots=slots,
        epochs=_STREAM_EPOCHS,
        batch_size=max(_STREAM_PHOTOS_A_BATCH // most_photos_a_bag, 1),
        learning_rate=_STREAM_RATE,
        weight_decay=0.0,
    )
    # The stream's traced graphs are kept apart from the head's, which have the same keys.
    stream_trial: Trial = replace(trial, across_folds=trial.reused("squares", Memo))
    stream_trial = replace(stream_trial, config=stream_config)
    stream_data = _SquareData(stream_trial)
    head_trial = replace(trial, config=replace(trial.config, slots=slots, hide_rate=0.0))

    stream_phase, *slack_turns = miml_phases(network.squares, stream_trial, stream_data)
    yield replace(stream_phase, prepare=lambda: _initialise_stream(network.squares, stream_data))
    yield _head_phase(network, head_trial)
    if slack_turns:
        yield from slack_turns
        yield replace(_head_phase(network, head_trial), name="head again")


class _SquareData(TrialData):
    """Gives batches that have each square's corners as "regions", as if they were proposals."""

    def feed(
        self, instances: InstanceLoader | None = None, extras: Sequence[ExtrasLoader] = ()
    ) -> Feed:
        """Returns the usual feed, with "regions" [photos, squares, 4] in each batch's extras."""
        plain_feed = super().feed(instances, extras)
        encoder = self.trial.encoder
        assert isinstance(encoder, SquareEncoder)

        def with_corners(plans: Sequence[BatchPlan]) -> Iterator[Batch]:
            for batch in plain_feed(plans):
                # A row begins with its grid's height and width, which is all that this needs.
                corners = encoder.corners(batch.instances[:, :2])
                yield batch._replace(extras={**batch.extras, "regions": corners})

        return with_corners


def _head_phase(network: RegionNetwork, trial: Trial[NestedConfig]) -> Phase:
    """Returns the head's phase. Its photos are embedded once, when they are first asked for."""
    bags = np.concatenate([trial.train, trial.validation])

    def compute(rows: np.ndarray, crop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Embeds all the bags' photos. The store asks for every row, and regions take no crops."""
        for plan, batch in TrialData(trial).embedded(network, bags):
            yield plan.rows, batch.instances

    embedded = FeatureStore(np.unique(trial.records.rows(bags)), compute)

    def standardise() -> None:
        """Gives the one tower the statistics of the whole photos' part of the embedded rows."""
        rows = trial.records.rows(trial.train)
        stride = math.ceil(len(rows) / _PHOTOS_FOR_STATISTICS)
        whole_embeddings = embedded.fetch(row_plan(rows[::stride]))[:, : network.width]
        network.towers[0].standardiser.adapt([whole_embeddings], same_units=True)

    return replace(head_phase(network, trial, embedded), prepare=standardise)


class _BagOfSquares(NamedTuple):
    """The squares of all of one bag's photos."""

    squares: np.ndarray
    """[squares, width]: whitened, and scaled to one length as the stream scales them."""
    lengths: np.ndarray
    """[squares]: the root mean square before that scaling, which is large for an unusual one."""
    on_box: np.ndarray
    """[squares, classes] bool."""
    targets: np.ndarray
    """[classes]: 1 for the bag's labels."""


def _initialise_stream(network: SquareNetwork, data: TrialData) -> None:
    """Fits the whitener on ordinary bags, and gives each class its starting weights.

    If hardly any bag is without a mark, all count as ordinary, since most of their squares are.
    """
    trial = data.trial
    targets = trial.workspace.task.truth(trial.records, trial.train).targets
    has_mark = targets * network.trained_outputs > 0  # [bags, classes]
    ordinary = trial.train[~has_mark.any(axis=1)]
    if len(ordinary) < _LEAST_ORDINARY_BAGS:
        ordinary = trial.train
    ordinary = _sample_bags(data, ordinary)

    def read_ordinary_squares() -> Iterator[np.ndarray]:
        for batch in data.feed()(data.whole_bag_plans(ordinary)):
            is_real = has_area(batch.extras["regions"])
            yield network.encoder.squares(batch.instances)[is_real].numpy()

    network.whitener.adapt(read_ordinary_squares)

    ordinary_bags = list(_read_squares(network, data, ordinary))
    class_count = has_mark.shape[1]
    kernel = np.zeros((network.width, class_count))
    bias = np.zeros(class_count)
    for label in np.flatnonzero(has_mark.any(axis=0)):
        sample = _sample_bags(data, trial.train[has_mark[:, label]])
        positives = list(_read_squares(network, data, sample))
        negatives = [bag for bag in ordinary_bags if not bag.targets[label]]
        boxed = np.concatenate([bag.squares[bag.on_box[:, label]] for bag in positives])
        direction = boxed.mean(axis=0) if len(boxed) else _mi_ace_direction(positives)

        # Scale and shift, so that the two kinds of bag lie `_STARTING_LOGIT` either side of zero.
        high = _mean_highest_score(positives, direction)
        low = _mean_highest_score(negatives, direction)
        separation = max(high - low, abs(high) / 10, 1e-6)  # Held away from zero.
        gain = 2 * _STARTING_LOGIT / separation
        kernel[:, label] = gain * direction
        bias[label] = -gain * (high + low) / 2
    network.stream.kernels[0].assign(kernel)
    network.stream.biases[0].assign(bias)


def _mi_ace_direction(bags: Sequence[_BagOfSquares]) -> np.ndarray:
    """Returns the direction [width] that the unusual squares of these bags have in common.

    It starts as the mean of each bag's most unusual squares. Each later round averages the squares
    that lie furthest along the direction so far.
    """
    scores_by_bag = [bag.lengths for bag in bags]
    for _ in range(_MI_ACE_ROUNDS):
        highest_squares = [
            bag.squares[np.argsort(-scores)[:_MI_ACE_SQUARES_A_BAG]]
            for bag, scores in zip(bags, scores_by_bag, strict=True)
        ]
        direction = np.concatenate(highest_squares).mean(axis=0)
        scores_by_bag = [bag.squares @ direction for bag in bags]
    return direction


def _mean_highest_score(bags: Sequence[_BagOfSquares], direction: np.ndarray) -> np.floating:
    """Returns the mean over the bags of their best square's projection, or 0 without bags."""
    if not bags:
        return np.float64(0)
    return np.mean([(bag.squares @ direction).max() for bag in bags])


def _sample_bags(data: TrialData, bags: np.ndarray) -> np.ndarray:
    """Returns some of the bags, evenly spread, and few enough for their squares to fit memory."""
    photo_count = data.trial.records.counts[bags].sum()
    return bags[:: math.ceil(photo_count / _PHOTOS_A_SAMPLE)]


def _read_squares(
    network: SquareNetwork, data: TrialData, bags: np.ndarray
) -> Iterator[_BagOfSquares]:
    """Yields each bag's squares. Only where boxes are direct targets is any square on a box."""
    config = data.trial.config
    has_direct_targets = config.privileged == "boxes" and not config.uses_slack
    feed = data.feed(extras=privileged_extras(data.trial) if has_direct_targets else ())
    for batch in map(on_host, feed(data.whole_bag_plans(bags))):
        embedded = network.embed(batch.instances, batch.slots, batch.extras)
        rows_by_bag = network.rows_by_bag(embedded, batch.slots, batch.extras).numpy()
        if has_direct_targets:
            matches = match_regions(
                batch.extras["regions"],
                batch.extras,
                rows_by_bag,
                each_box=True,
                share_of_best=network.share_of_best_iou,
            )
            on_box_by_bag = matches.on_box.numpy()
        else:
            on_box_by_bag = np.zeros((*rows_by_bag.shape, batch.targets.shape[1]), bool)

        all_squares = embedded.numpy().reshape(-1, network.width)
        by_bag = zip(rows_by_bag, on_box_by_bag, batch.targets.numpy(), strict=True)
        for rows, on_box, targets in by_bag:
            is_real = rows >= 0
            squares = all_squares[rows[is_real]]
            lengths = np.sqrt(np.mean(squares**2, axis=1) + MEAN_SQUARE_EPSILON)
            yield _BagOfSquares(squares / lengths[:, None], lengths, on_box[is_real], targets)
