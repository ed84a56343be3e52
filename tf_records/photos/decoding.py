"""Turns photos into pixels with graph ops only, for the tf.data pipeline and for a SavedModel."""

import tensorflow as tf

from tf_records.limits import MAX_PHOTO_BYTES, MAX_PHOTO_PIXELS
from tf_records.photos.graph_exif import exif_orientation
from tf_records.photos.graph_formats import (
    NO_DECODER,
    Header,
    decode_jpeg,
    decode_pixels,
    read_header,
)
from tf_records.photos.orientation import TURNS, UPRIGHT
from tf_records.photos.preparation import JPEG_QUALITY

PHOTO_STATUSES = ("ok", "unsupported_format", "unreadable_photo", "too_large")
OK, _UNSUPPORTED, _UNREADABLE, _TOO_LARGE = range(len(PHOTO_STATUSES))


def decode_stored(file: tf.Tensor) -> tf.Tensor:
    """Decodes one photo that `prepare_photo` stored to uint8 [height, width, 3]."""
    return decode_jpeg(file)  # The op reads PNG too.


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
    files: tf.Tensor, stored_size: int, sides: tuple[int, ...]
) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
    """Decodes users' files to the pixels that training sees. No photo can fail the batch.

    Args:
        files: strings [photos], original or prepared. There may be none.
        stored_size: that of the records that the model was trained on.
        sides: the sizes to return.

    Returns:
        For each side, uint8 [decoded, side, side, 3]: the photos whose status is `OK`, in order.
        And int32 [photos], each photo's index into `PHOTO_STATUSES`.
    """

    def decode(position: tf.Tensor, file: tf.Tensor) -> tuple[tf.Tensor, ...]:
        pixels, status = decode_as_stored(file, stored_size)
        return position, status, *(resize_photo(pixels, side) for side in sides)

    # Only tf.data can survive a failed op, and it drops that photo. It can't return an empty batch,
    # so an empty file is added at the end. That gets a bad status without failing, and so is kept.
    padded = tf.concat([files, [b""]], axis=0)
    count = tf.size(padded)
    positions, survivor_statuses, *survivors_by_side = (
        tf.data.Dataset.from_tensor_slices((tf.range(count), padded))
        .map(decode)
        .ignore_errors()
        .batch(tf.cast(count, tf.int64))
        .with_options(_without_tuning())
        .get_single_element()
    )
    # A photo that was dropped keeps the status of an unreadable one.
    statuses = tf.tensor_scatter_nd_update(
        tf.fill([count], _UNREADABLE), positions[:, tf.newaxis], survivor_statuses
    )
    usable = tf.where(tf.equal(survivor_statuses, OK))[:, 0]
    return tuple(tf.gather(photos, usable) for photos in survivors_by_side), statuses[:-1]


def _without_tuning() -> tf.data.Options:
    """Returns options for a pipeline that is built on every call, where tuning would not pay."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return options


def decode_as_stored(file: tf.Tensor, stored_size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the uint8 [height, width, 3] that `prepare_photo` would store, and a status.

    Unless the status is `OK`, the photo is one black pixel. The op fails on a damaged file.
    """
    header = read_header(file, stored_size)
    status = _status(file, header)
    pixels = decode_pixels(file, tf.where(tf.equal(status, OK), header.decoder, NO_DECODER))
    (pixels,) = tf.while_loop(
        cond=lambda pixels: tf.reduce_max(tf.shape(pixels)[:2]) >= 2 * stored_size,
        body=lambda pixels: (_halve(pixels),),
        loop_vars=(pixels,),
    )
    upright = _turn_upright(pixels, exif_orientation(header.exif))
    was_reduced = tf.maximum(header.width, header.height) >= 2 * stored_size
    return tf.cond(was_reduced, lambda: _pass_through_jpeg(upright), lambda: upright), status


def _status(file: tf.Tensor, header: Header) -> tf.Tensor:
    """Returns the index into `PHOTO_STATUSES` that the file's length and header give."""
    pixel_count = tf.cast(header.width, tf.float64) * tf.cast(header.height, tf.float64)
    byte_count = tf.strings.length(file)
    is_too_large = (pixel_count > MAX_PHOTO_PIXELS) | (byte_count > MAX_PHOTO_BYTES)
    status = tf.where(is_too_large, _TOO_LARGE, OK)
    status = tf.where(tf.equal(header.decoder, NO_DECODER), _UNSUPPORTED, status)
    return tf.where(byte_count > 0, status, _UNREADABLE)


def _halve(pixels: tf.Tensor) -> tf.Tensor:
    """Averages each 2 x 2 block, as Pillow's `reduce(2)` does. An odd edge is kept."""
    height_and_width_are_odd = tf.shape(pixels) % [2, 2, 1]
    even = tf.pad(pixels, height_and_width_are_odd[:, tf.newaxis] * [0, 1], "SYMMETRIC")
    row_sums = tf.cast(even[::2], tf.int16) + tf.cast(even[1::2], tf.int16)
    block_sums = row_sums[:, ::2] + row_sums[:, 1::2]
    return tf.ensure_shape(tf.cast((block_sums + 2) // 4, tf.uint8), [None, None, 3])


def _turn_upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Transposes and flips the pixels as `TURNS` says for this EXIF orientation, 1 to 8."""
    turn = tf.gather(tf.constant(list(TURNS.values())), orientation - UPRIGHT)
    swaps_axes = turn[0]
    flipped_axes = tf.where(turn[1:])[:, 0]
    swapped = tf.transpose(pixels, tf.where(swaps_axes, [1, 0, 2], [0, 1, 2]))
    return tf.ensure_shape(tf.reverse(swapped, flipped_axes), [None, None, 3])


def _pass_through_jpeg(pixels: tf.Tensor) -> tf.Tensor:
    """Encodes and decodes as JPEG, since training saw reduced photos after they were stored so."""
    return decode_stored(tf.io.encode_jpeg(pixels, quality=JPEG_QUALITY, chroma_downsampling=False))
