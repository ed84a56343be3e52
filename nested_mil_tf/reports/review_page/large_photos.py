"""Copies of a case's photos that are large enough for a person to judge by."""

import io

from PIL import Image

from nested_mil_tf.prediction.rows import Prediction
from nested_mil_tf.review.reuse.sought import photo_bytes
from tf_records.bag import Photo
from tf_records.photos.preparation import RejectedPhoto, prepare_photo

# A photo is halved until its longest side is under twice this.
_LEAST_SIDE = 1024
_JPEG_QUALITY = 85


def large_photos(prediction: Prediction, stored_size: int) -> list[bytes | None]:
    """Returns a JPEG without metadata for each photo that the model saw only reduced, else None."""
    prepared = prediction.bag.photos
    rejected = {(rejection.origin, rejection.path) for rejection in prediction.rejections}
    usable = [
        photo for photo in prediction.as_given.photos if (photo.origin, photo.name) not in rejected
    ]
    # A usable photo may have the name and the origin of a rejected one.
    if stored_size >= _LEAST_SIDE or len(usable) != len(prepared):
        return [None] * len(prepared)
    usable.sort(key=lambda photo: photo.sub_bag)
    return [
        _larger_copy(given, longest_side(photo_bytes(reduced)), stored_size)
        for given, reduced in zip(usable, prepared, strict=True)
    ]


def longest_side(content: bytes) -> int:
    return max(Image.open(io.BytesIO(content)).size)


def _larger_copy(given: Photo, prepared_side: int, stored_size: int) -> bytes | None:
    """Returns the photo at its size for people, or None if that is no larger than for the model."""
    if prepared_side < stored_size:
        return None
    try:
        large = prepare_photo(given, _LEAST_SIDE)
    except RejectedPhoto:  # Its file has gone since.
        return None
    if max(large.width, large.height) <= prepared_side:
        return None
    jpeg = io.BytesIO()
    Image.open(io.BytesIO(large.encoded)).convert("RGB").save(jpeg, "JPEG", quality=_JPEG_QUALITY)
    return jpeg.getvalue()
