"""Converts every Pillow mode to 8-bit RGB, with the arithmetic of TensorFlow's decoders.

Some facts are in the file and not in Pillow's image, so the functions also take the file's bytes.
"""

import numpy as np
from PIL import ExifTags, Image, ImageChops

from tf_records.photos.bit_depth import (
    PNG_BITS_OFFSET,
    PNG_SIGNIFICANT_BITS_CHUNK,
    bit_depth,
    eight_bit_levels,
)
from tf_records.photos.opening import JPEG_FORMATS

_WHITES_OF_USUAL_DEPTHS = (2**10 - 1, 2**12 - 1, 2**14 - 1)


def to_rgb(image: Image.Image, file: bytes) -> Image.Image:
    """Returns the photo in mode RGB, with anything transparent laid on white."""
    if image.mode == "CMYK":
        return _cmyk_to_rgb(image)
    if image.mode.startswith("I;16") or image.mode in ("I", "F"):
        image = _reduce_deep_grey(image, file)
    elif image.mode in ("RGB", "RGBA") and _stored_bits(image, file) == 16:
        image = _reduce_deep_colour(image, file)
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(overlay, mask=overlay)
        return white
    return image if image.mode == "RGB" else image.convert("RGB")


def _cmyk_to_rgb(image: Image.Image) -> Image.Image:
    """Multiplies the light that each ink lets through by the light that black does."""
    # Pillow inverts every CMYK JPEG, though only those with Adobe's marker are stored inverted.
    is_inverted = image.format in JPEG_FORMATS and "adobe" not in image.info
    light = image if is_inverted else ImageChops.invert(image)
    *colours, black = light.split()
    # `multiply` rounds down, as TensorFlow does; `convert` rounds to the nearest.
    return Image.merge("RGB", [ImageChops.multiply(colour, black) for colour in colours])


def _reduce_deep_grey(image: Image.Image, file: bytes) -> Image.Image:
    """Returns a deeper grey photo in 8 bits.

    Pillow's own conversion clips levels at 255, which would turn most such photos white.
    """
    levels = np.asarray(image)
    grey = eight_bit_levels(levels, _significant_bits(image, file))
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _reduce_deep_colour(image: Image.Image, file: bytes) -> Image.Image:
    """Returns a 16-bit colour photo in 8 bits, by decoding it again with OpenCV.

    Pillow keeps only the high bytes, which are nearly black if few bits are in use.
    """
    import cv2  # It is slow to import, and few photos need it.

    image.load()  # So that damage is reported as for any photo.
    levels = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    if levels is None or levels.ndim < 3 or levels.shape[:2] != (image.height, image.width):
        return image
    has_alpha = image.has_transparency_data and levels.shape[2] == 4
    levels = levels[..., [2, 1, 0, 3] if has_alpha else [2, 1, 0]]  # OpenCV puts blue first.
    stated_bits = _significant_bits(image, file)
    # With all 16 bits in use, Pillow's high bytes are right already.
    if not has_alpha and bit_depth(levels, stated_bits) == 16:
        return image
    return Image.fromarray(eight_bit_levels(levels, stated_bits))


def _stored_bits(image: Image.Image, file: bytes) -> int:
    """Returns how many bits the file has for each sample."""
    if image.format == "TIFF":
        return int(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)))
    return file[PNG_BITS_OFFSET] if image.format == "PNG" else 8


def _significant_bits(image: Image.Image, file: bytes) -> int:
    """Returns how many bits a TIFF or a PNG says that it uses, or 0."""
    if image.format == "TIFF":
        # Some programs put the photo's brightest level in this tag, and not that of white.
        white = int(np.max(image.getexif().get(ExifTags.Base.MaxSampleValue, 0)))
        return white.bit_length() if white in _WHITES_OF_USUAL_DEPTHS else _stored_bits(image, file)
    # After a PNG's 8-byte signature, each chunk has 4 bytes each of length and name, its content,
    # and 4 bytes of checksum.
    start = 8
    while name := file[start + 4 : start + 8]:
        if name == PNG_SIGNIFICANT_BITS_CHUNK:
            return file[start + 8]
        start += 12 + int.from_bytes(file[start : start + 4])
    return 0
