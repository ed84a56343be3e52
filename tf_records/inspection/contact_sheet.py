"""Pictures of stored photos: thumbnails with boxes, and a sheet of sample bags."""

import importlib.util
import io
import unicodedata
from collections.abc import Container, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tf_records import storage
from tf_records.bag import ANNOTATED_TARGET, LABEL_SEPARATOR, Box, Photo, TargetValue, labels_in
from tf_records.pipeline.batch_plans import default_slots
from tf_records.records import Records
from tf_records.tables.amounts import format_amount

_MOST_BAGS = 16
_MOST_PHOTOS_PER_VIEW = 4
_LONGEST_CAPTION = 22

# In pixels.
_THUMBNAIL_SIDE = 112
_GAP = 4
_CELL_SIDE = _THUMBNAIL_SIDE + _GAP
_CAPTION_WIDTH = 170
_HEADER_HEIGHT = 22
_FONT_SIZE = 12
_LINE_HEIGHT = 15
_SMALLEST_BOX = 14

_BOX_COLOUR = "#e8590c"
_BACKGROUND = (233, 236, 239)


class _Typeface(NamedTuple):
    """A Pillow font, and the code points that it can draw."""

    font: Any
    code_points: Container[int]


class _BoxLabel(NamedTuple):
    """A label, and the top left corner of its box in pixels."""

    text: str
    left: float
    top: float


def thumbnail(photo: Photo, side: int, boxes: Iterable[Box] = ()) -> Image.Image:
    """Returns a prepared photo with its longest side scaled to `side`, and `boxes` drawn on it."""
    # Photos that are read from records hold their bytes, not a path.
    assert isinstance(photo.content, bytes)
    image = Image.open(io.BytesIO(photo.content)).convert("RGB")
    scale = side / max(image.size)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    draw = ImageDraw.Draw(image)
    labels = []
    for box in boxes:
        top, left, bottom, right = np.multiply(box.corners, [image.height, image.width] * 2)
        top, bottom = _widened(top, bottom)
        left, right = _widened(left, right)
        draw.rectangle((left, top, right, bottom), outline=_BOX_COLOUR, width=2)
        if box.label and _can_draw(box.label):
            labels.append(_BoxLabel(box.label, left, top))
    if labels:  # Finding the font takes a while.
        _draw_labels(draw, labels, image.width)
    return image


def contact_sheet(records: Records) -> bytes:
    """Returns a PNG with a row for each of a few bags, and a block of columns for each view."""
    records = records.by_target[ANNOTATED_TARGET]
    views = records.schema.sub_bags
    bags = _sample_bags(records)
    photos_per_view = np.minimum(default_slots(records), _MOST_PHOTOS_PER_VIEW)
    view_widths = photos_per_view * _CELL_SIDE + 3 * _GAP
    *view_lefts, width = (_CAPTION_WIDTH + np.cumsum([0, *view_widths])).tolist()

    sheet = Image.new("RGB", (width, _HEADER_HEIGHT + len(bags) * _CELL_SIDE), _BACKGROUND)
    draw = ImageDraw.Draw(sheet)
    font = _typeface().font
    for view, left in zip(views, view_lefts, strict=True):
        draw.text((left, _GAP), _caption(view), "black", font)
    for row, position in enumerate(bags):
        bag = records.read(position)
        top = _HEADER_HEIGHT + row * _CELL_SIDE
        target = _target_text(records.entries[position].target)
        draw.text((_GAP, top + _GAP), f"{_caption(bag.id)}\n{_caption(target)}", "black", font)
        for view, left, most in zip(views, view_lefts, photos_per_view, strict=True):
            photos = [photo for photo in bag.photos if photo.sub_bag == view]
            for column, photo in enumerate(photos[:most]):
                unlabelled_boxes = [Box("", box.corners) for box in photo.boxes or ()]
                picture = thumbnail(photo, _THUMBNAIL_SIDE, unlabelled_boxes)
                sheet.paste(picture, (left + column * _CELL_SIDE, top))
    encoded = io.BytesIO()
    sheet.save(encoded, "PNG")
    return encoded.getvalue()


def is_contact_sheet(path: str) -> bool:
    """Whether a file may be overwritten: it is empty, or looks like our contact sheet.

    A sheet is recognised by its height, a header and a whole number of rows, and by a left edge
    that is all background.
    """
    if not storage.is_file(path):
        return False
    content = storage.read_bytes(path)
    try:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            rows, remainder = divmod(image.height - _HEADER_HEIGHT, _CELL_SIDE)
            if remainder or not 0 < rows <= _MOST_BAGS:
                return False
            left_edge = image.crop((0, 0, 1, image.height))
            return left_edge.getcolors() == [(image.height, _BACKGROUND)]
    except Exception:  # Decoders report damage with almost any type of exception.
        return not content


def _sample_bags(records: Records) -> list[int]:
    """Returns a few bags with photos, evenly spaced through the classes or the amounts."""
    with_photos = np.flatnonzero([bool(entry.counts) for entry in records.entries])

    def class_positions(bag: int) -> list[int]:
        return [records.class_positions[name] for name in labels_in(records.entries[bag].target)]

    if records.schema.target.amount:
        amounts = np.nan_to_num(records.amounts(with_photos))
        ordered = with_photos[np.argsort(amounts, kind="stable")].tolist()
    else:
        ordered = sorted(with_photos.tolist(), key=class_positions)
    steps = np.unique(np.linspace(0, len(ordered) - 1, _MOST_BAGS).round().astype(int))
    return [ordered[step] for step in steps]


def _widened(start: float, end: float) -> tuple[float, float]:
    """Returns the two ends of a box's side, moved apart to at least `_SMALLEST_BOX` pixels.

    The outline would otherwise cover the small mark that it points to.
    """
    margin = max(_SMALLEST_BOX - (end - start), 0) / 2
    return start - margin, end + margin


def _draw_labels(draw: ImageDraw.ImageDraw, labels: Iterable[_BoxLabel], image_width: int) -> None:
    """Draws each label above its box, or lower if another is in the way: boxes often coincide."""
    font = _typeface().font
    drawn: list[tuple[float, float, float]] = []  # The top, left and right of each.
    for label in labels:
        width = font.getlength(label.text)
        left = max(0, min(label.left, image_width - width))
        top = max(0, label.top - _LINE_HEIGHT)
        for other_top, other_left, other_right in sorted(drawn):
            overlaps_across = left < other_right and other_left < left + width
            if overlaps_across and abs(top - other_top) < _LINE_HEIGHT:
                top = other_top + _LINE_HEIGHT
        drawn.append((top, left, left + width))
        draw.text((left, top), label.text, "white", font, stroke_width=2, stroke_fill=_BOX_COLOUR)


@cache
def _typeface() -> _Typeface:
    """Returns Matplotlib's DejaVu Sans, or in a light install Pillow's font, for ASCII only."""
    if not importlib.util.find_spec("matplotlib"):
        return _Typeface(ImageFont.load_default(_FONT_SIZE), range(128))
    from matplotlib import font_manager

    path = font_manager.findfont("DejaVu Sans")
    code_points = font_manager.get_font(path).get_charmap()
    return _Typeface(ImageFont.truetype(path, _FONT_SIZE), code_points)


def _can_draw(text: str) -> bool:
    """Whether the font has every character, and no right-to-left one would come out backwards."""
    has_glyphs = all(ord(character) in _typeface().code_points for character in text)
    directions = {unicodedata.bidirectional(character) for character in text}
    return has_glyphs and directions.isdisjoint({"R", "AL"})  # Unicode's right-to-left classes


def _caption(text: str) -> str:
    """Returns the start of the text, or a note in its place if that can't be drawn."""
    start = text[:_LONGEST_CAPTION]
    return start if _can_draw(start) else "(another script)"


def _target_text(value: TargetValue) -> str:
    """Returns a target's value as a caption."""
    if value is None:
        return "(unknown)"
    return LABEL_SEPARATOR.join(value) if isinstance(value, tuple) else format_amount(value)
