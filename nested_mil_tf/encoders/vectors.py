"""Instances that are features already."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder, Input, Instances, Tensors
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.feature_store import FeatureStore
from nested_mil_tf.encoders.instances import VectorKind
from tf_records.photos.decoding import PHOTO_STATUSES
from tf_records.pipeline.read_stage import stored_vectors
from tf_records.records import Records


@dataclass(frozen=True, kw_only=True, eq=False)
class VectorEncoder(Encoder):
    kind = "vectors"
    same_units = False

    width: int

    @property
    def feature_width(self) -> int:
        return self.width

    @property
    def key(self) -> str:
        return self.kind

    def __call__(self, instances: tf.Tensor, extras: Tensors) -> tf.Tensor:
        return instances

    def raw(self, records: Records, rows: np.ndarray) -> Instances:
        def read(rows: np.ndarray, crop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            bags = np.unique(records.locate(rows)[0])
            for bag, values in zip(bags, stored_vectors(records, bags), strict=True):
                yield records.first_rows[bag, 0] + np.arange(len(values)), values

        return FeatureStore(rows, read)

    def encoded(self, records: Records, rows: np.ndarray, workers: EncodingWorkers) -> Instances:
        return self.raw(records, rows)


class Vectors(VectorKind, Input):
    needs_backbone = False
    encoders = (VectorEncoder,)
    explains_instances = False

    def plan_encoder(self, config: ModelConfig, backbone: Backbone | None) -> Encoder:
        return VectorEncoder(config=config, width=self.width)

    def specs(self, reads_sub_bags: bool) -> dict[str, tf.TensorSpec]:
        specs = {"features": tf.TensorSpec([self.width]), "mask": tf.TensorSpec([], tf.bool)}
        return specs | ({"sub_bags": tf.TensorSpec([], tf.string)} if reads_sub_bags else {})

    def given(self, request: Tensors) -> tf.Tensor:
        return request["mask"]

    def read(
        self, request: Tensors, places: tf.Tensor, encoders: Sequence[Any]
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        vectors = tf.gather_nd(request["features"], places)
        finite = tf.reduce_all(tf.math.is_finite(vectors), axis=1)
        return [vectors[finite]] * len(encoders), tf.where(finite, PHOTO_STATUSES[0], "not_finite")
