"""Photos to pixels with graph ops only, so that the same steps run in a SavedModel."""

import tensorflow as tf

from tf_records.limits import MAX_PHOTO_BYTES, MAX_PHOTO_PIXELS
from tf_records.photos.exif import exif_orientation
from tf_records.photos.formats import NO_DECODER, decode_jpeg, decode_pixels, read_header
from tf_records.photos.orientation import TURNS, UPRIGHT
from tf_records.photos.stored_form import JPEG_QUALITY

PHOTO_STATUSES = ("ok", "unsupported_format", "unreadable_photo", "too_large")
OK, _UNSUPPORTED, _UNREADABLE, _TOO_LARGE = range(len(PHOTO_STATUSES))


def decode_stored(encoded: tf.Tensor) -> tf.Tensor:
    """Decodes one photo that `prepare_photo` stored to uint8 [height, width, 3]."""
    return decode_jpeg(encoded)  # The op reads PNG too.


def resize_photo(pixels: tf.Tensor, side: int) -> tf.Tensor:
    """Squashes the whole of uint8 [height, width, 3] to uint8 [side, side, 3]."""
    # Antialiasing changes nothing in an enlargement, and takes twice as long.
    resized = tf.cond(
        tf.reduce_max(tf.shape(pixels)[:2]) > side,
        lambda: tf.image.resize(pixels, (side, side), method="bilinear", antialias=True),
        lambda: tf.image.resize(pixels, (side, side), method="bilinear"),
    )
    return tf.cast(tf.round(resized), tf.uint8)


@tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
def decode_photos(
    encoded: tf.Tensor, stored_size: int, sides: tuple[int, ...]
) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
    """Decodes users' own files to the pixels that training sees. No photo can fail the batch.

    Args:
        encoded: string [photos], original or prepared; there may be none.
        stored_size: that of the records that the model was trained on.
        sides: the sizes to return.

    Returns:
        For each side, uint8 [decoded, side, side, 3]: the photos whose status is 0, in order.
        And int32 [photos], each photo's index into `PHOTO_STATUSES`.
    """

    def decode(position: tf.Tensor, photo: tf.Tensor) -> tuple[tf.Tensor, ...]:
        pixels, status = decode_as_stored(photo, stored_size)
        return position, status, *(resize_photo(pixels, side) for side in sides)

    # Only tf.data can survive a failed op. It can't return an empty batch, so a last entry
    # is added that is always refused, and never fails.
    padded = tf.concat([encoded, [b""]], axis=0)
    count = tf.size(padded)
    positions, statuses, *resized = (
        tf.data.Dataset.from_tensor_slices((tf.range(count), padded))
        .map(decode)
        .ignore_errors()
        .batch(tf.cast(count, tf.int64))
        .with_options(_without_rewrites())
        .get_single_element()
    )
    status = tf.tensor_scatter_nd_update(
        tf.fill([count], _UNREADABLE), positions[:, tf.newaxis], statuses
    )
    decoded = tf.where(tf.equal(statuses, OK))[:, 0]
    return tuple(tf.gather(photos, decoded) for photos in resized), status[:-1]


def _without_rewrites() -> tf.data.Options:
    """The pipeline is built anew on every call, so tuning it costs more than it saves."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return options


def decode_as_stored(encoded: tf.Tensor, stored_size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The graph's `prepare_photo`: uint8 [height, width, 3], and a status."""
    header = read_header(encoded, stored_size)
    area = tf.cast(header.width, tf.float64) * tf.cast(header.height, tf.float64)
    length = tf.strings.length(encoded)
    status = tf.where((area > MAX_PHOTO_PIXELS) | (length > MAX_PHOTO_BYTES), _TOO_LARGE, OK)
    status = tf.where(tf.equal(header.decoder, NO_DECODER), _UNSUPPORTED, status)
    status = tf.where(length > 0, status, _UNREADABLE)

    pixels = decode_pixels(encoded, tf.where(tf.equal(status, OK), header.decoder, NO_DECODER))
    (pixels,) = tf.while_loop(
        lambda pixels: tf.reduce_max(tf.shape(pixels)[:2]) >= 2 * stored_size,
        lambda pixels: (_halve(pixels),),
        (pixels,),
    )
    upright = _turn_upright(pixels, exif_orientation(header.exif))
    was_reduced = tf.maximum(header.width, header.height) >= 2 * stored_size
    return tf.cond(was_reduced, lambda: _through_jpeg(upright), lambda: upright), status


def _halve(pixels: tf.Tensor) -> tf.Tensor:
    """Pillow's `reduce(2)`: the mean of each 2 x 2 block, with an odd edge kept."""
    even = tf.pad(pixels, (tf.shape(pixels) % [2, 2, 1])[:, tf.newaxis] * [0, 1], "SYMMETRIC")
    rows = tf.cast(even[::2], tf.int16) + tf.cast(even[1::2], tf.int16)
    halved = tf.cast((rows[:, ::2] + rows[:, 1::2] + 2) // 4, tf.uint8)
    return tf.ensure_shape(halved, [None, None, 3])


def _turn_upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    turn = tf.gather(tf.constant(list(TURNS.values())), orientation - UPRIGHT)
    swapped = tf.transpose(pixels, tf.where(turn[0], [1, 0, 2], [0, 1, 2]))
    return tf.ensure_shape(tf.reverse(swapped, tf.where(turn[1:])[:, 0]), [None, None, 3])


def _through_jpeg(pixels: tf.Tensor) -> tf.Tensor:
    """Loses exactly what storing a reduced photo loses."""
    return decode_stored(tf.io.encode_jpeg(pixels, quality=JPEG_QUALITY, chroma_downsampling=False))
