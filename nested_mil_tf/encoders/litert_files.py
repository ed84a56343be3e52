"""Converts the parts of a frozen backbone to LiteRT files."""

from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.embedders import Part
from nested_mil_tf.encoders.made_up_photos import made_up_photos
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.litert.converting import converted
from tf_records import storage

# More were measured to make int8 no more faithful.
_SAMPLE_PHOTOS = 8


def part_path(stem: str, part: str) -> str:
    """Returns the LiteRT file of one of an encoder's parts. All its files begin with `stem`."""
    return f"{stem}_{part}.tflite"


def write_litert_files(encoder: Encoder, stem: str, *, quantised: bool) -> None:
    """Writes a file for each of the encoder's parts. If `quantised`, their weights are int8."""
    for name, part in encoder.parts().items():
        content = convert_part(part)
        if quantised:
            content = quantise_part(content, part.photo_shape[0] or encoder.config.image_size)
        storage.write_bytes(part_path(stem, name), content)


def quantise_part(float_file: bytes, side: int) -> bytes:
    """Returns a part's file with int8 weights. It must take photos of this `side`."""
    # LiteRT's schema is slow to import, and answering needs none of it.
    from nested_mil_tf.litert.quantising import quantised

    return quantised(float_file, made_up_photos(_SAMPLE_PHOTOS, side))


def convert_part(part: Part, with_last_map: bool = False) -> bytes:
    """Returns a LiteRT file that takes one photo's `pixels` to its `features`, in float32.

    `with_last_map` adds that output.
    """

    def features(inputs: Tensors) -> dict[str, "tf.Tensor"]:
        if with_last_map:
            assert part.with_last_map
            return part.with_last_map(inputs["pixels"])
        return {"features": part.function(inputs["pixels"], {})}

    specs = {"pixels": tf.TensorSpec([1, *part.photo_shape], name="pixels")}
    return converted(features, specs).content
