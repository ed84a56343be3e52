"""Makes the rows of the evidence table, and the pictures of regions that they point to."""

import io
import os
import re
from collections.abc import Iterator, Sequence

from nested_mil_tf.prediction.evidence import Evidence, drawn_regions
from tf_records import storage
from tf_records.bag import Bag
from tf_records.tables.write import Rounded

CORNER_COLUMNS = ("top", "left", "bottom", "right")
EVIDENCE_HEADER = (
    "bag_id",
    "label",
    "kind",
    "sub_bag",
    "instance",
    "effect",
    *CORNER_COLUMNS,
    "picture",
)

_EFFECT_PLACES = 6
_CORNER_PLACES = 4
_PICTURE_SIDE = 512
_JPEG_QUALITY = 90
_MOST_ID_CHARACTERS = 60


def evidence_rows(
    bag: Bag, found: Sequence[Evidence], picture_folder: str, case_number: int
) -> Iterator[list[object]]:
    """Yields a row for each piece of a case's evidence, and writes a picture for each region.

    The regions in one photo share a picture. `case_number` is the case's place in its source.
    """
    pictures: dict[int, str] = {}
    for evidence in found:
        picture = ""
        position = evidence.instance
        if evidence.corners and position is not None:
            if position not in pictures:
                name = _picture_name(case_number, bag.id, position)
                storage.write_bytes(storage.join(picture_folder, name), _draw(bag, found, position))
                # The folder lies beside the table, and the path is from there.
                pictures[position] = f"{os.path.basename(picture_folder)}/{name}"
            picture = pictures[position]
        yield [*evidence_cells(bag, evidence), picture]


def evidence_cells(bag: Bag, evidence: Evidence) -> list[object]:
    """Returns a cell for each column of `EVIDENCE_HEADER` but the last, which is the picture."""
    label = f"{evidence.target}.{evidence.label}" if evidence.target else evidence.label
    instance: str | int
    if evidence.instance is None:
        instance = ""
    elif bag.photos:
        instance = bag.photos[evidence.instance].name
    else:
        instance = evidence.instance  # A vector has no name but its position.
    effect = "" if evidence.effect is None else Rounded(evidence.effect, _EFFECT_PLACES)
    corners: list[object] = ["" for _ in CORNER_COLUMNS]
    if evidence.corners:
        corners = [Rounded(corner, _CORNER_PLACES) for corner in evidence.corners]
    return [bag.id, label, evidence.kind, evidence.sub_bag, instance, effect, *corners]


def is_picture_name(name: str) -> bool:
    """Whether `_picture_name` could have given this name."""
    return re.fullmatch(r"\d{6,}_[\w-]*_\d+\.jpg", name) is not None


def _picture_name(case_number: int, case_id: str, photo_position: int) -> str:
    """Returns a safe file name, such as 000012_CLM-7_0.jpg.

    The case's number keeps two ids apart that are equal once they are cleaned and shortened.
    """
    plain_id = re.sub(r"[^\w-]", "_", case_id, flags=re.ASCII)[:_MOST_ID_CHARACTERS]
    return f"{case_number:06d}_{plain_id}_{photo_position}.jpg"


def _draw(bag: Bag, found: Sequence[Evidence], photo_position: int) -> bytes:
    """Returns a JPEG of one of the case's photos, with all its regions drawn in."""
    encoded = io.BytesIO()
    picture = drawn_regions(bag, found, photo_position, _PICTURE_SIDE)
    picture.save(encoded, "JPEG", quality=_JPEG_QUALITY)
    return encoded.getvalue()
