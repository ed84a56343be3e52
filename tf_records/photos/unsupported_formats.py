"""Names the formats that people send in place of a photo, and that are not read."""

import re

from PIL import ExifTags, Image

from tf_records.photos.orientation import BIG_ENDIAN, LITTLE_ENDIAN

_CAMERA_RAW = "camera RAW"
_SIGNATURES = {
    _CAMERA_RAW: rb"II\*\0....CR|....ftypcrx |FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|II....HEAPCCDR|FOVb",
    "video": rb"....(ftyp(qt|iso|mp4|M4V|3g|avc1|XAVC|MSNV|dash)|moov|mdat|wide)|RIFF....AVI "
    rb"|\x1aE\xdf\xa3|\x30\x26\xb2\x75|\0\0\x01[\xb3\xba]|FLV\x01",
    "PDF": rb"%PDF-",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "GIF": rb"GIF8[79]a",
    "Photoshop PSD": rb"8BPS",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG 2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "JPEG XR": rb"II\xbc",
    "DICOM": rb".{128}DICM",
    "OpenEXR": rb"v/1\x01",
    "Netpbm": rb"P[1-7]\s+[\d#]",
    "Windows icon": rb"\0\0\x01\0",
    "ZIP or Office file": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "HTML": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)",
    "SVG": rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<svg",
    "Git LFS pointer": rb"version https://git-lfs",
}
_PATTERNS = {name: re.compile(signature, re.DOTALL) for name, signature in _SIGNATURES.items()}
_HEADER_BYTES = 1024
_SENSOR_MOSAIC = 32803


def name_unsupported_format(content: bytes) -> str | None:
    """Returns the format that a file's first bytes show, if it is a known one that is not read."""
    header = content[:_HEADER_BYTES]
    for name, pattern in _PATTERNS.items():
        if pattern.match(header):
            return name
    return _CAMERA_RAW if _is_raw_in_tiff(content) else None


def _is_raw_in_tiff(content: bytes) -> bool:
    """Whether the file is a DNG, NEF or ARW: a TIFF of which Pillow reads only the thumbnail."""
    if not content.startswith((LITTLE_ENDIAN, BIG_ENDIAN)):
        return False
    tags = Image.Exif()
    tags.load(content)
    is_thumbnail = tags.get(ExifTags.Base.NewSubfileType) == 1 and ExifTags.Base.SubIFDs in tags
    is_mosaic = tags.get(ExifTags.Base.PhotometricInterpretation) == _SENSOR_MOSAIC
    return is_thumbnail or is_mosaic or ExifTags.Base.DNGVersion in tags
