"""The evidence file, and its pictures."""

import io
import os
import re
from collections.abc import Iterator, Sequence

from nested_mil_tf.prediction.evidence import Evidence, drawn_regions
from tf_records import storage
from tf_records.bag import Bag
from tf_records.tables.write import Rounded

_PICTURE_SIDE = 512


def evidence_rows(
    bag: Bag, found: Sequence[Evidence], folder: str, number: int
) -> Iterator[list[object]]:
    """Of the `number`th bag. Its regions are drawn into `folder`."""
    pictures = _write_pictures(bag, found, folder, number)
    for item in found:
        picture = pictures[item.instance] if item.corners and item.instance is not None else ""
        yield [*evidence_cells(bag, item), picture]


def evidence_cells(bag: Bag, item: Evidence) -> list[object]:
    """All of a row but its picture."""
    instance: object = ""
    if item.instance is not None:
        instance = bag.photos[item.instance].name if bag.photos else item.instance
    corners = [Rounded(corner, 4) for corner in item.corners] if item.corners else [""] * 4
    effect = "" if item.effect is None else Rounded(item.effect, 6)
    label = f"{item.target}.{item.label}" if item.target else item.label
    return [bag.id, label, item.kind, item.sub_bag, instance, effect, *corners]


def _write_pictures(
    bag: Bag, found: Sequence[Evidence], folder: str, number: int
) -> dict[int, str]:
    """Returns each picture's path from the evidence file, by the position of its photo."""
    paths = {}
    for position in {item.instance for item in found if item.corners and item.instance is not None}:
        plain_id = re.sub(r"[^\w-]", "_", bag.id, flags=re.ASCII)[:60]
        name = f"{number:06d}_{plain_id}_{position}.jpg"
        encoded = io.BytesIO()
        drawn_regions(bag, found, position, _PICTURE_SIDE).save(encoded, "JPEG", quality=90)
        storage.write_bytes(storage.join(folder, name), encoded.getvalue())
        paths[position] = f"{os.path.basename(folder)}/{name}"
    return paths
