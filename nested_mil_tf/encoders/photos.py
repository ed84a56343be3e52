"""Photos, which a backbone sees whole, as regions, or both."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder, Input, Tensors
from nested_mil_tf.encoders.instances import PhotoKind
from nested_mil_tf.encoders.regions import RegionEncoder
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from tf_records.photos.decoding import PHOTO_STATUSES, decode_photos


class Photos(PhotoKind, Input):
    needs_backbone = True
    encoders = (WholePhotoEncoder, RegionEncoder, SquareEncoder)
    explains_instances = True

    def plan_encoder(self, config: ModelConfig, backbone: Backbone | None) -> Encoder:
        assert backbone
        if config.square_side:
            return SquareEncoder.planned_for(config, backbone, self.schema.stored_size)
        kind = RegionEncoder if config.region_choice else WholePhotoEncoder
        return kind.planned(config, backbone)

    def specs(self, reads_sub_bags: bool) -> dict[str, tf.TensorSpec]:
        return {"photos": tf.TensorSpec([], tf.string), "sub_bags": tf.TensorSpec([], tf.string)}

    def given(self, request: Tensors) -> tf.Tensor:
        return request["photos"] != b""

    def read(
        self, request: Tensors, places: tf.Tensor, encoders: Sequence[Any]
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        sides = tuple(sorted({encoder.scaled_size for encoder in encoders}))
        encoded = tf.gather_nd(request["photos"], places)
        scaled, codes = decode_photos(encoded, self.schema.stored_size, sides)
        usable = encoded[codes == 0]
        photos = [
            own.from_request(scaled[sides.index(own.scaled_size)], usable) for own in encoders
        ]
        return photos, tf.gather(PHOTO_STATUSES, codes)
