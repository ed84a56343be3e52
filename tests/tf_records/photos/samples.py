"""Seeded photos in every format and mode that users bring."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from tf_records.bag import Photo
from tf_records.photos.preparation import prepare_photo


def noise(width, height, mode="RGB", seed=0):
    random = np.random.default_rng(seed)
    if mode == "I;16":
        return Image.fromarray(random.integers(0, 2**16, (height, width), np.uint16))
    if mode == "CMYK":
        return Image.frombytes(mode, (width, height), random.bytes(width * height * 4))
    image = Image.fromarray(random.integers(0, 256, (height, width, 4), np.uint8))
    if mode == "PA":
        return image.quantize()
    if mode in ("P", "P2"):
        return image.convert("RGB").quantize(256 if mode == "P" else 4)
    return image.convert(mode)


def encode(image, file_format, orientation=None, **options):
    if orientation is not None:
        exif = Image.Exif()
        exif[0x0112] = orientation
        options["exif"] = exif.tobytes()
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def raw_png(width, height, bits, colour_type, rows=(), extra=b""):
    """A PNG of a kind that Pillow does not write."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + png_chunk(b"IEND", b"")


def oversized(file_format):
    """A tiny file whose header claims 16,000 x 16,000 pixels."""
    if file_format == "PNG":
        return raw_png(16_000, 16_000, 8, 2)
    file = bytearray(encode(noise(8, 8), file_format))
    start, size = {
        "JPEG": (file.find(b"\xff\xc0") + 5, struct.pack(">HH", 16_000, 16_000)),
        "WEBP": (26, struct.pack("<HH", 16_000, 16_000)),
        "BMP": (18, struct.pack("<ii", 16_000, -16_000)),
    }[file_format]
    file[start : start + len(size)] = size
    return bytes(file)


def prepare(content, stored_size=448, **annotations):
    photo = Photo("front", content, "photo", "claims.csv, row 2", **annotations)
    return prepare_photo(photo, stored_size)


def pixels_of(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)).convert("RGB"))
