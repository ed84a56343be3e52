"""Takes from a JPEG or a PNG all but its pixels, such as a GPS position, without decoding it."""

import re

_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
# Within compressed pixels, 0xff is followed only by 0 or by a restart marker.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_JPEG_METADATA_MARKERS = {*range(0xE0, 0xF0), 0xFE}
# These two application segments say how the colours are coded.
_JPEG_COLOUR_SEGMENTS = {0xE0: b"JFIF\0", 0xEE: b"Adobe"}

_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# A chunk's length, name and checksum.
_PNG_CHUNK_FRAME = 12


def without_metadata(file: bytes) -> bytes:
    """Returns a sound JPEG or PNG with the same pixels and nothing else. Other bytes stay."""
    if file.startswith(_JPEG_START):
        return _bare_jpeg(file)
    if file.startswith(_PNG_START):
        return _bare_png(file)
    return file


def _bare_jpeg(file: bytes) -> bytes:
    """Returns a JPEG without comments, application segments, or any picture after its end."""
    kept = [_JPEG_START]
    position = len(_JPEG_START)
    while marker := _JPEG_MARKER.search(file, position):
        start = marker.start()
        kept.append(file[position:start])
        if marker.group() == _JPEG_END:
            return b"".join([*kept, _JPEG_END])
        kind = file[start + 1]
        # The length counts its own two bytes, and not the marker's.
        position = start + 2 + int.from_bytes(file[start + 2 : start + 4])
        is_about_colours = kind in _JPEG_COLOUR_SEGMENTS and file.startswith(
            _JPEG_COLOUR_SEGMENTS[kind], start + 4
        )
        if is_about_colours or kind not in _JPEG_METADATA_MARKERS:
            kept.append(file[start:position])
    return b"".join([*kept, file[position:]])


def _bare_png(file: bytes) -> bytes:
    """Returns a PNG with only the chunks that its pixels need."""
    kept = [_PNG_START]
    start = len(_PNG_START)
    while start < len(file):
        end = start + _PNG_CHUNK_FRAME + int.from_bytes(file[start : start + 4])
        if file[start + 4 : start + 8] in _PNG_PIXEL_CHUNKS:
            kept.append(file[start:end])
        start = end
    return b"".join(kept)
