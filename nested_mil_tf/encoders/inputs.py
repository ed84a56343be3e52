"""The kinds of instance that a bag may have: photos and vectors.

To add a kind, write its `Input` here and its `Encoder` in a new file, and list it in `INPUTS`.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder, Input, Tensors
from nested_mil_tf.encoders.embedders import (
    Embedder,
    EmbedderSpec,
    LiteRtRuntime,
    PhotoBatch,
    PhotoEmbedder,
    VectorEmbedder,
)
from nested_mil_tf.encoders.litert_files import part_path
from nested_mil_tf.encoders.photo_encoder import MOST_PHOTOS_A_GPU_BATCH, PhotoEncoder
from nested_mil_tf.encoders.proposals import padded_proposals
from nested_mil_tf.encoders.regions import RegionEncoder
from nested_mil_tf.encoders.squares import SquareEmbedder, SquareEncoder
from nested_mil_tf.encoders.vectors import VectorEncoder
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.layers.gpus import visible_gpus
from nested_mil_tf.lazy_imports import tf
from tf_records.bag import Bag
from tf_records.schema import Schema

_PHOTOS_A_CPU_REQUEST = 32


class Photos(Input):
    """Is the input of photos, which a backbone sees whole, as regions, or as small squares."""

    noun = "photo"
    needs_backbone = True
    explains_instances = True
    encoders = (WholePhotoEncoder, RegionEncoder, SquareEncoder)

    @property
    def instances_per_request(self) -> int:
        """Returns a GPU's batch if one may be computing, and otherwise enough for all cores."""
        if "tensorflow" in sys.modules and visible_gpus():
            return MOST_PHOTOS_A_GPU_BATCH
        return _PHOTOS_A_CPU_REQUEST

    def described(self) -> str:
        return "photos"

    def plan_encoder(self, config: ModelConfig, backbone: Backbone | None) -> Encoder:
        """Chooses squares or regions if the config asks for them, and otherwise whole photos."""
        assert backbone
        if config.square_side:
            return SquareEncoder.planned_for(config, backbone, self.schema.stored_size)
        if config.region_choice:
            return RegionEncoder.planned(config, backbone)
        return WholePhotoEncoder.planned(config, backbone)

    def instances(self, bags: Sequence[Bag]) -> PhotoBatch:
        """Returns the bags' photos with their proposals. A prepared photo's content is bytes."""
        photos = [photo for bag in bags for photo in bag.photos]
        contents = [cast(bytes, photo.content) for photo in photos]
        return PhotoBatch(contents, padded_proposals(photos))

    def extras(self, bags: Sequence[Bag]) -> dict[str, np.ndarray]:
        """Returns the photos' padded region proposals [photos, regions, 4]."""
        return {"regions": self.instances(bags).proposals}

    def litert_embedder(self, spec: EmbedderSpec, stem: str) -> Embedder:
        """Returns an embedder of squares or of whole photos, as the `spec` says.

        A fine-tuned backbone has no parts, since it is in the network. Its embedder gives pixels.
        """
        if not spec.parts:
            return PhotoEmbedder(spec, runtime=None)
        runtime = LiteRtRuntime({part: part_path(stem, part) for part in spec.parts})
        return SquareEmbedder(spec, runtime) if spec.side else PhotoEmbedder(spec, runtime)

    def arrays(self, bags: Sequence[Bag]) -> dict[str, np.ndarray]:
        """Returns each photo's file as bytes, and its proposals."""
        photos = self.instances(bags)
        return {"photos": np.array(photos.contents, object), "proposals": photos.proposals}

    def specs(self, reads_sub_bags: bool) -> dict[str, tf.TensorSpec]:
        """Describes a photo's file and its view's name.

        A request of photos always has `sub_bags`, even for a model that does not read them.
        """
        return {"photos": tf.TensorSpec([], tf.string), "sub_bags": tf.TensorSpec([], tf.string)}

    def given(self, request: Tensors) -> tf.Tensor:
        """Marks the places that hold a file. Padding is the empty string."""
        return request["photos"] != b""

    def read(
        self, request: Tensors, places: tf.Tensor, encoders: Sequence[PhotoEncoder]
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Decodes each photo once, and scales it once to each size that an encoder needs."""
        from tf_records.photos.decoding import OK, PHOTO_STATUSES, decode_photos

        sides = tuple(sorted({encoder.scaled_size for encoder in encoders}))
        files = tf.gather_nd(request["photos"], places)
        scaled, status_codes = decode_photos(files, self.schema.stored_size, sides)
        scaled_by_side = dict(zip(sides, scaled, strict=True))
        usable_files = files[status_codes == OK]
        photos = [
            encoder.from_request(scaled_by_side[encoder.scaled_size], usable_files)
            for encoder in encoders
        ]
        return photos, tf.gather(PHOTO_STATUSES, status_codes)


class Vectors(Input):
    """Is the input of vectors, which are features already."""

    noun = "vector"
    instances_per_request = 4096
    needs_backbone = False
    explains_instances = False
    encoders = (VectorEncoder,)

    @property
    def width(self) -> int:
        assert self.schema.feature_width
        return self.schema.feature_width

    def described(self) -> str:
        return f"vectors of width {self.width}"

    def plan_encoder(self, config: ModelConfig, backbone: Backbone | None) -> Encoder:
        """Returns the encoder that passes vectors on. There is no backbone to use."""
        return VectorEncoder(config=config, width=self.width)

    def instances(self, bags: Sequence[Bag]) -> np.ndarray:
        """Returns all the bags' vectors as one array [vectors, width], which may have no rows."""
        by_sub_bag = [vectors.values for bag in bags for vectors in bag.vectors]
        no_vectors = np.zeros((0, self.width), np.float32)
        return np.concatenate([no_vectors, *by_sub_bag])

    def litert_embedder(self, spec: EmbedderSpec, stem: str) -> Embedder:
        """Returns the embedder that passes vectors on, which needs no spec and no file."""
        return VectorEmbedder()

    def arrays(self, bags: Sequence[Bag]) -> dict[str, np.ndarray]:
        """Returns the vectors and a mask of True, which the caller's padding extends with False."""
        vectors = self.instances(bags)
        return {"features": vectors, "mask": np.ones(len(vectors), bool)}

    def specs(self, reads_sub_bags: bool) -> dict[str, tf.TensorSpec]:
        """Describes a vector, the mask that tells it from padding, and its view if that is read."""
        specs = {"features": tf.TensorSpec([self.width]), "mask": tf.TensorSpec([], tf.bool)}
        if reads_sub_bags:
            specs["sub_bags"] = tf.TensorSpec([], tf.string)
        return specs

    def given(self, request: Tensors) -> tf.Tensor:
        return request["mask"]

    def read(
        self, request: Tensors, places: tf.Tensor, encoders: Sequence[Any]
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Gives every encoder the same vectors: those whose values are all finite."""
        vectors = tf.gather_nd(request["features"], places)
        is_finite = tf.reduce_all(tf.math.is_finite(vectors), axis=1)
        return [vectors[is_finite]] * len(encoders), tf.where(is_finite, "ok", "not_finite")


INPUTS: dict[str, type[Input]] = {"photos": Photos, "vectors": Vectors}


def input_for(schema: Schema) -> Input:
    """Returns the `Input` for the kind of instance that the schema names."""
    return INPUTS[schema.input](schema)


def describe_instances(bag: Bag) -> set[str]:
    """Returns what kinds of instance a bag holds, in the words of `Input.described`."""
    kinds = {f"vectors of width {vectors.values.shape[1]}" for vectors in bag.vectors}
    if bag.photos:
        kinds.add("photos")
    return kinds
