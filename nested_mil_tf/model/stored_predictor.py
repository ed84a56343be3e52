"""Answers about the records' own cases, from the features that training has cached."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from nested_mil_tf.features.base import Tensors
from nested_mil_tf.model.answering import Outputs
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.predictor import Predictor
from nested_mil_tf.model.requests import Read
from nested_mil_tf.training.placement import Placement
from tf_records.layouts import row_layout
from tf_records.records import Records
from tf_records.shards import photo_hash


class StoredPredictor(Predictor):
    """Its backbones have training's precision, and it draws no box in a whole photo."""

    def __init__(self, models: list[Model], records: Records, bags: np.ndarray) -> None:
        self._rows = records.rows(bags)
        super().__init__(*models, precision=None)
        self._by_hash = {
            records.photo_hashes[row]: row for row in self._rows if records.holds_photos
        }
        self._features = {
            key: own.encoded(records, self._rows, Placement().encoding_workers)
            for key, own in self.encoders.items()
            if self._by_hash and own.frozen and not own.has_regions
        }

    def _answer(
        self, inputs: Mapping[str, tf.Tensor], explain: bool, locate: bool = False
    ) -> Outputs:
        return super()._answer(inputs, explain)

    def _encoded(self, key: str, instances: tf.Tensor, read: Read, inputs: Tensors) -> tf.Tensor:
        if key not in self._features:
            return super()._encoded(key, instances, read, inputs)

        def looked_up(photos: np.ndarray) -> np.ndarray:
            rows = [self._by_hash[photo_hash(own)] for own in photos] or self._rows[:1]
            (loaded,) = self._features[key]([row_layout(np.array(rows))])
            return np.asarray(loaded.instances, np.float32)

        features = tf.numpy_function(
            looked_up, [inputs["photos"][read.request.numbers >= 0]], tf.float32
        )
        return tf.ensure_shape(features, [None, self.encoders[key].feature_width])
