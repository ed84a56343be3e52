"""Pictures of stored photos: thumbnails with boxes, and a sheet of sample bags."""

import importlib.util
import io
import unicodedata
from collections.abc import Container, Iterable
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tf_records import storage
from tf_records.bag import LABEL_SEPARATOR, Box, Photo
from tf_records.pipeline.batch_plans import default_slots
from tf_records.records import Entry, Records
from tf_records.tables.amounts import amount_text

_BAGS = 16
_THUMBNAIL, _GAP, _CAPTION, _HEADER = 112, 4, 170, 22
_MOST_SLOTS = 4
_LINE = 15
_SMALLEST_BOX = 14
_BOX_COLOUR = "#e8590c"
_BACKGROUND = (233, 236, 239)


@cache
def _font_and_glyphs() -> tuple[Any, Container[int]]:
    if not importlib.util.find_spec("matplotlib"):  # As in a light install.
        return ImageFont.load_default(12), range(128)
    from matplotlib import font_manager

    path = font_manager.findfont("DejaVu Sans")
    return ImageFont.truetype(path, 12), font_manager.get_font(path).get_charmap()


def _font() -> ImageFont.FreeTypeFont:
    return _font_and_glyphs()[0]


def _drawable(text: str) -> bool:
    """The font lacks many scripts, and those written from the right would come out backwards."""
    glyphs = _font_and_glyphs()[1]
    return all(ord(c) in glyphs and unicodedata.bidirectional(c) not in ("R", "AL") for c in text)


def _caption(text: str) -> str:
    return text[:22] if _drawable(text[:22]) else "(another script)"


def thumbnail(photo: Photo, side: int, boxes: Iterable[Box] = ()) -> Image.Image:
    """A prepared photo with its longest side scaled to `side`, and `boxes` drawn on it."""
    assert isinstance(photo.content, bytes)
    image = Image.open(io.BytesIO(photo.content)).convert("RGB")
    scale = side / max(image.size)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    draw = ImageDraw.Draw(image)
    labels = []
    for box in boxes:
        top, left, bottom, right = np.multiply(box.corners, [image.height, image.width] * 2)
        # Around a small mark, so as not to cover it.
        down, across = (max(_SMALLEST_BOX - own, 0) / 2 for own in (bottom - top, right - left))
        top, left, bottom, right = top - down, left - across, bottom + down, right + across
        draw.rectangle((left, top, right, bottom), outline=_BOX_COLOUR, width=2)
        if box.label and _drawable(box.label):
            labels.append((box.label, left, top))
    _write_labels(draw, labels, image.width)
    return image


def _write_labels(
    draw: ImageDraw.ImageDraw, labels: Iterable[tuple[str, float, float]], image_width: int
) -> None:
    """Each above its (left, top), or lower where another is in the way: regions often coincide."""
    taken: list[tuple[float, float, float]] = []
    for text, left, top in labels:
        width = _font().getlength(text)
        x, y = max(0, min(left, image_width - width)), max(0, top - _LINE)
        for other_y, other_left, other_right in sorted(taken):
            if abs(y - other_y) < _LINE and x < other_right and other_left < x + width:
                y = other_y + _LINE
        taken.append((y, x, x + width))
        draw.text((x, y), text, "white", _font(), stroke_width=2, stroke_fill=_BOX_COLOUR)


def is_contact_sheet(path: str) -> bool:
    """Whether an existing file is empty, or has a sheet's rows and its blank left edge."""
    if not storage.is_file(path):
        return False
    content = storage.read_bytes(path)
    try:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            rows, rest = divmod(image.height - _HEADER, _THUMBNAIL + _GAP)
            fits = 0 < rows <= _BAGS and not rest
            edge = (0, 0, 1, image.height)
            return fits and image.crop(edge).getcolors() == [(image.height, _BACKGROUND)]
    except Exception:  # Decoders report damage with almost any type of exception.
        return not content


def contact_sheet(records: Records) -> bytes:
    """A PNG with a row a bag, taken across the classes or amounts, and columns by sub-bag."""
    names = records.description.sub_bags
    entries = records.entries
    by_target = sorted(
        (bag for bag, entry in enumerate(entries) if entry.counts),
        key=lambda bag: (
            [records.class_positions[label] for label in entries[bag].labels or ()],
            entries[bag].value or 0,
        ),
    )
    chosen = np.unique(np.linspace(0, len(by_target) - 1, _BAGS).round().astype(int))
    slots = np.minimum(default_slots(records), _MOST_SLOTS)
    step = _THUMBNAIL + _GAP
    lefts = _CAPTION + np.cumsum([0, *(slots * step + 3 * _GAP)])
    sheet = Image.new("RGB", (int(lefts[-1]), _HEADER + len(chosen) * step), _BACKGROUND)
    draw = ImageDraw.Draw(sheet)
    for name, left in zip(names, lefts, strict=False):
        draw.text((int(left), _GAP), _caption(name), "black", _font())
    for row, position in enumerate(np.take(by_target, chosen)):
        bag, top = records.read(position), _HEADER + row * step
        target = _target_text(entries[position])
        draw.text((_GAP, top + _GAP), f"{_caption(bag.id)}\n{_caption(target)}", "black", _font())
        for name, left, count in zip(names, lefts, slots, strict=False):
            for column, photo in enumerate([p for p in bag.photos if p.sub_bag == name][:count]):
                outlines = [Box("", box.corners) for box in photo.boxes or ()]
                sheet.paste(
                    thumbnail(photo, _THUMBNAIL, outlines), (int(left) + column * step, top)
                )
    encoded = io.BytesIO()
    sheet.save(encoded, "PNG")
    return encoded.getvalue()


def _target_text(entry: Entry) -> str:
    if entry.value is not None:
        return amount_text(entry.value)
    return "(unknown)" if entry.labels is None else LABEL_SEPARATOR.join(entry.labels)
