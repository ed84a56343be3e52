"""Giving a view to a photo that came without one."""

from dataclasses import dataclass

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.encoders.base import Encoder, InstanceLoader
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.feature_pooling import FeaturePooling
from nested_mil_tf.learners.linear import Linear
from nested_mil_tf.methods.member import MemberSpec
from tf_records.pipeline.batch_plans import row_plan
from tf_records.records import Records
from tf_records.records.retagged import Retagged

_PHOTOS_A_BATCH = 2048


@dataclass(frozen=True)
class Tagger:
    """A logistic regression from a frozen encoder's features of a photo to the model's views."""

    spec: MemberSpec
    """Says which encoder that is."""
    backbone: Backbone | None
    summary: FeaturePooling
    linear: Linear
    accuracy: float | None
    """Out of fold, on tagged photos. None if there was only one group of them."""

    def __call__(self, features: Array) -> Array:
        """Returns each photo's view by position, int32 [photos], from features [photos, width]."""
        scores = self.linear(self.summary.of_instances(features))
        return namespace_of(scores).argmax(scores, axis=1)

    def tags(self, records: Records, encoder: Encoder) -> np.ndarray:
        """Returns the views of the records' untagged photos, as `Retagged` takes them."""
        rows = Retagged.untagged_rows(records)
        return self.tags_of_rows(rows, encoder.encoded(records, rows, EncodingWorkers()))

    def tags_of_rows(self, rows: np.ndarray, load: InstanceLoader) -> np.ndarray:
        """Returns the views of these photos, whose features `load` gives a batch at a time."""
        starts = range(0, len(rows), _PHOTOS_A_BATCH)
        plans = [row_plan(rows[start : start + _PHOTOS_A_BATCH]) for start in starts]
        return np.concatenate([rows[:0], *(self(batch.instances) for batch in load(plans))])
