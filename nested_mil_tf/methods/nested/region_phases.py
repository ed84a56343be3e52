"""How a nested network with regions is trained: the stream over squares, and then the head."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nested_mil_tf.encoders.base import Extras, Instances
from nested_mil_tf.encoders.feature_store import FeatureStore
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.methods.miml.phases import miml_phases
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.phases import head_phase
from nested_mil_tf.methods.nested.region_network import RegionNetwork
from nested_mil_tf.methods.nested.square_start import start_stream
from nested_mil_tf.train_loop.feeds import Batch, Feed
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import TrialData
from nested_mil_tf.train_loop.workspace import Memo
from tf_records.pipeline.batch_plans import BatchPlan, row_plan

STREAM_EPOCHS = 6
_PHOTOS_A_BATCH = 12
_STREAM_RATE = 2e-3
_STATISTICS_PHOTOS = 2000


class _SquareData(TrialData):
    """Its batches have each square's corners, as those of a model with proposals do."""

    def feed(self, instances: Instances | None = None, extras: Sequence[Extras] = ()) -> Feed:
        feed, encoder = super().feed(instances, extras), self.trial.encoder
        assert isinstance(encoder, SquareEncoder)

        def with_corners(layouts: Sequence[BatchPlan]) -> Iterator[Batch]:
            for batch in feed(layouts):
                corners = encoder.corners(batch.instances[:, :2])
                yield batch._replace(extras={**batch.extras, "regions": corners})

        return with_corners


def region_phases(network: RegionNetwork, trial: Trial[NestedConfig]) -> Iterator[Phase]:
    """A trial with a slack stream begins with the phases of one without, to go on from it."""
    counts = trial.records.counts
    # The mark may be in any one photo, so none is ever left out.
    slots = np.maximum(counts.max(axis=0), 1).tolist()
    stream_config = replace(
        network.squares.config,
        slots=slots,
        epochs=STREAM_EPOCHS,
        batch_size=max(_PHOTOS_A_BATCH // int(counts.sum(axis=1).max()), 1),
        learning_rate=_STREAM_RATE,
        weight_decay=0.0,
    )
    of_stream: Trial = replace(trial, across_folds=trial.reused("squares", Memo))
    of_stream = replace(of_stream, config=stream_config)
    of_head = replace(trial, config=replace(trial.config, slots=slots, hide_rate=0.0))
    first, *with_slack = miml_phases(network.squares, of_stream, _SquareData)
    yield replace(first, prepare=lambda: start_stream(network.squares, _SquareData(of_stream)))
    yield _head(network, of_head)
    if with_slack:
        yield from with_slack
        yield replace(_head(network, of_head), name="head again")


def _head(network: RegionNetwork, trial: Trial[NestedConfig]) -> Phase:
    """On photos that are embedded once, by the stream as it is when they are first asked for."""
    bags = np.concatenate([trial.train, trial.validation])

    def compute(rows: np.ndarray, crop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for layout, batch in TrialData(trial).embedded(network, bags):
            yield layout.rows, batch.instances

    embedded = FeatureStore(np.unique(trial.records.rows(bags)), compute)

    def standardise() -> None:
        rows = trial.records.rows(trial.train)
        sample = embedded.fetch(row_plan(rows[:: -(-len(rows) // _STATISTICS_PHOTOS)]))
        network.towers[0].standardiser.adapt([sample[:, : network.width]], same_units=True)

    return replace(head_phase(network, trial, embedded), prepare=standardise)
