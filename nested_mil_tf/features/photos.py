"""Photos, which a backbone sees whole, as regions, or both."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from nested_mil_tf.design import Design
from nested_mil_tf.features.backbones.backbone import Backbone
from nested_mil_tf.features.base import Encoder, Input, Tensors
from nested_mil_tf.features.regions import RegionEncoder
from nested_mil_tf.features.squares import SquareEncoder
from nested_mil_tf.features.whole_photos import WholePhotoEncoder
from nested_mil_tf.kinds.instances import PhotoKind
from tf_records.photos.decoding import PHOTO_STATUSES, decode_photos


class Photos(PhotoKind, Input):
    needs_backbone = True
    encoders = (WholePhotoEncoder, RegionEncoder, SquareEncoder)
    explains_instances = True

    def plan_encoder(self, design: Design, backbone: Backbone | None) -> Encoder:
        assert backbone
        if design.square_side:
            return SquareEncoder.planned_for(design, backbone, self.schema.stored_size)
        kind = RegionEncoder if design.region_choice else WholePhotoEncoder
        return kind.planned(design, backbone)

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
