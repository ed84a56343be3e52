"""Answers about the records' own cases, from the features that training has cached."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.inference.answering import Outputs
from nested_mil_tf.inference.interface import OK
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.requests import Request
from nested_mil_tf.train_loop.placement import Placement
from tf_records.pipeline.batch_plans import row_plan
from tf_records.records import Records
from tf_records.writing.shards import photo_hash


class StoredPredictor(Predictor):
    """Its backbones have training's precision, and it draws no box in a whole photo."""

    def __init__(self, models: list[TargetModel], records: Records, bags: np.ndarray) -> None:
        super().__init__(*models, precision=None)
        rows, workers = records.rows(bags), Placement().encoding_workers
        are_cached = (
            records.holds_photos
            and len(rows)
            and all(own.frozen and not own.has_regions for own in self.encoders.values())
        )
        cached = self.encoders if are_cached else {}
        self._by_hash = {records.photo_hashes[row]: row for row in rows if are_cached}
        self._features = {key: own.encoded(records, rows, workers) for key, own in cached.items()}

    def _answer(
        self, inputs: Mapping[str, tf.Tensor], explain: bool, locate: bool = False
    ) -> Outputs:
        return super()._answer(inputs, explain)

    def _instances(self, inputs: Tensors, places: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        if not self._features:
            return super()._instances(inputs, places)
        photos = tf.gather_nd(inputs["photos"], places)
        return [self._looked_up(key, photos) for key in self.encoders], tf.fill(
            tf.shape(photos), OK
        )

    def _encoded(self, key: str, instances: tf.Tensor, request: Request) -> tf.Tensor:
        return instances if self._features else super()._encoded(key, instances, request)

    def _looked_up(self, key: str, photos: tf.Tensor) -> tf.Tensor:
        width = self.encoders[key].feature_width

        def features_of(photos: np.ndarray) -> np.ndarray:
            if not len(photos):
                return np.zeros((0, width), np.float32)
            rows = np.array([self._by_hash[photo_hash(own)] for own in photos])
            (loaded,) = self._features[key]([row_plan(rows)])
            return np.asarray(loaded.instances, np.float32)

        return tf.ensure_shape(tf.numpy_function(features_of, [photos], tf.float32), [None, width])
