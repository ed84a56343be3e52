"""The bags of the records as arrays for the learners: their cells, and their pooled features.

To summarise a bag is to pool its instances' features into one row. A `summary` is the fitted
`FeaturePooling` that does so.
"""

import numpy as np

from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.learners.feature_pooling import FeaturePooling
from nested_mil_tf.train_loop.trial_data import FEATURES_PER_BATCH
from nested_mil_tf.train_loop.workspace import Workspace, with_instances
from tf_records.pipeline.batch_plans import whole_bag_plans
from tf_records.records import Records


def cells_of(records: Records, bags: np.ndarray) -> np.ndarray:
    """Returns the bags' input cells as strings [bags, columns], with "" for a blank."""
    names = [column.name for column in records.schema.columns]
    rows = [[records.entries[bag].columns.get(name, "") for name in names] for bag in bags]
    return np.array(rows, object).reshape(len(bags), len(names))


def can_summarise(encoder: Encoder) -> bool:
    """Whether the encoder gives fixed features of whole instances, for `FeaturePooling`."""
    return encoder.frozen and not encoder.has_regions


def fit_feature_pooling(workspace: Workspace, encoder: Encoder, bags: np.ndarray) -> FeaturePooling:
    """Returns a pooling that standardises the encoder's features by their statistics in `bags`."""
    records = workspace.records
    plans = whole_bag_plans(records, with_instances(records, bags), FEATURES_PER_BATCH)
    batches = (batch.instances for batch in workspace.instances(encoder)(plans))
    return FeaturePooling.fitted(batches, encoder.same_units)


def summarise_bags(
    workspace: Workspace, encoder: Encoder, summary: FeaturePooling, bags: np.ndarray
) -> np.ndarray:
    """Returns the bags' pooled features [bags, width], with zeros for a bag without instances."""
    records = workspace.records
    pooled = np.zeros((len(bags), summary.width(len(records.schema.sub_bags))), np.float32)
    positions = np.flatnonzero(records.counts[bags].any(axis=1))
    plans = whole_bag_plans(records, bags[positions], FEATURES_PER_BATCH)
    done = 0
    for features, slots in workspace.instances(encoder)(plans):
        pooled[positions[done : done + len(slots)]] = summary.of_bags(features, slots)
        done += len(slots)
    return pooled
