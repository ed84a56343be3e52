"""Every Pillow mode as 8-bit RGB, with the arithmetic of TensorFlow's decoders."""

import numpy as np
from PIL import ExifTags, Image, ImageChops

from tf_records.photos.bit_depth import bit_depth, eight_bit_levels
from tf_records.photos.stored_form import PNG_BITS_AT, PNG_SIGNIFICANT_BITS


def to_rgb(image: Image.Image, original: bytes) -> Image.Image:
    """Returns the photo in mode RGB, with anything transparent laid on white."""
    if image.mode == "CMYK":
        return _ink_to_rgb(image)
    if image.mode.startswith("I;16") or image.mode in ("I", "F"):
        image = _from_deep_grey(image, original)
    elif image.mode in ("RGB", "RGBA") and _sample_bits(image, original) == 16:
        image = _from_deep_colour(image, original)
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(overlay, mask=overlay)
        return white
    return image if image.mode == "RGB" else image.convert("RGB")


def _ink_to_rgb(image: Image.Image) -> Image.Image:
    # Pillow inverts every CMYK JPEG, though only those with Adobe's marker are stored inverted.
    already_inverted = image.format in ("JPEG", "MPO") and "adobe" not in image.info
    *colours, black = (image if already_inverted else ImageChops.invert(image)).split()
    # `multiply` rounds down, as TensorFlow does; `convert` rounds to the nearest.
    return Image.merge("RGB", [ImageChops.multiply(colour, black) for colour in colours])


def _from_deep_grey(image: Image.Image, original: bytes) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns the photo white."""
    levels = np.asarray(image)
    grey = eight_bit_levels(levels, _stated_bits(image, original))
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _from_deep_colour(image: Image.Image, original: bytes) -> Image.Image:
    """Pillow keeps only the high bytes, which are nearly black if few bits are in use."""
    import cv2  # slow to import, and few photos need it

    image.load()  # so that damage is reported as for any photo
    levels = cv2.imdecode(np.frombuffer(original, np.uint8), cv2.IMREAD_UNCHANGED)
    if levels is None or levels.ndim < 3 or levels.shape[:2] != (image.height, image.width):
        return image
    has_alpha = image.has_transparency_data and levels.shape[2] == 4
    levels = levels[..., [2, 1, 0, 3] if has_alpha else [2, 1, 0]]
    stated_bits = _stated_bits(image, original)
    if not has_alpha and bit_depth(levels, stated_bits) == 16:
        return image
    return Image.fromarray(eight_bit_levels(levels, stated_bits))


def _sample_bits(image: Image.Image, original: bytes) -> int:
    if image.format == "TIFF":
        return int(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)))
    return original[PNG_BITS_AT] if image.format == "PNG" else 8


def _stated_bits(image: Image.Image, original: bytes) -> int:
    """Returns how many bits the file says that it uses, or 0."""
    if image.format == "TIFF":
        # Some programs put the photo's own maximum in this tag.
        most = int(np.max(image.getexif().get(ExifTags.Base.MaxSampleValue, 0)))
        return most.bit_length() if most in (1023, 4095, 16383) else _sample_bits(image, original)
    start = 8
    while name := original[start + 4 : start + 8]:
        if name == PNG_SIGNIFICANT_BITS:
            return original[start + 8]
        start += 12 + int.from_bytes(original[start : start + 4])
    return 0
