"""The encoder of instances that are features already."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nested_mil_tf.encoders.base import Encoder, InstanceLoader, Tensors
from nested_mil_tf.encoders.embedders import Embedder, EmbedderSpec, VectorEmbedder
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.feature_store import FeatureStore, RowFeatures
from tf_records.records import Records

if TYPE_CHECKING:
    import tensorflow as tf


@dataclass(frozen=True, kw_only=True, eq=False)
class VectorEncoder(Encoder):
    """Passes vectors on as they are."""

    kind = "vectors"
    same_units = False

    width: int

    @property
    def feature_width(self) -> int:
        return self.width

    @property
    def key(self) -> str:
        """Returns the same key for every vector encoder, since none changes its vectors."""
        return self.kind

    def __call__(self, instances: tf.Tensor, extras: Tensors) -> tf.Tensor:
        return instances

    def raw(self, records: Records, rows: np.ndarray) -> InstanceLoader:
        """Returns a loader of the vectors, which are the same before and after encoding."""
        return self.feature_store(records, rows, EncodingWorkers())

    def feature_store(
        self, records: Records, rows: np.ndarray, workers: EncodingWorkers
    ) -> FeatureStore:
        """Returns a store of these rows' vectors. The rows must be those of whole bags.

        There is nothing to compute, so the `workers` are not used.
        """
        return FeatureStore(rows, partial(_read_vectors, records))

    @property
    def spec(self) -> EmbedderSpec:
        return EmbedderSpec(shape=(self.width,))

    def embedder(self) -> Embedder:
        return VectorEmbedder()


def _read_vectors(records: Records, rows: np.ndarray, crop: int) -> Iterator[RowFeatures]:
    """Yields the vectors of each bag that has any of the rows. Vectors have no crops."""
    from tf_records.pipeline.read import stored_vectors  # It imports TensorFlow.

    bags = np.unique(records.locate(rows)[0])
    for bag, vectors in zip(bags, stored_vectors(records, bags), strict=True):
        yield RowFeatures(records.first_rows[bag, 0] + np.arange(len(vectors)), vectors)
