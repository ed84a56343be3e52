"""What the page shows of one flagged case, as plain values for its script."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from nested_mil_tf.checks.photo_index import PhotoIndex
from nested_mil_tf.model.interface import Interface
from nested_mil_tf.prediction.evidence import Evidence, served_sub_bags
from nested_mil_tf.prediction.rows import Prediction, reasons_in
from tf_records.bag import Corners

Card = dict[str, Any]
_MOST_PHOTOS, _MOST_CHOICES = 12, 8
_SIDE, _CLOSE_UP_SIDE = 400, 192
_SMALL_REGION = 0.08


def card(prediction: Prediction, interface: Interface, earlier: PhotoIndex) -> Card:
    bag, row, found = prediction.bag, prediction.row, prediction.evidence(interface)
    task = interface.answers
    effects = {e.sub_bag: e.effect for e in reversed(found) if e.kind == "column"}
    odd = {e.sub_bag for e in found if e.kind == "odd_column"}
    chances = [(name, row[f"p_{name}"] or 0.0) for name in task.classes]
    telling = [e.instance for e in found if e.kind != "photo" and e.instance is not None]
    shown = list(dict.fromkeys([*telling, *range(len(bag.photos))]))[:_MOST_PHOTOS]
    return {
        "answer": [row[name] for name in task.answer_columns],
        "chances": sorted(chances, key=lambda pair: -pair[1])[:_MOST_CHOICES],
        "reasons": reasons_in(row),
        "ask_for": row["ask_for"],
        "columns": [
            {"name": name, "text": text, "effect": effects.get(name), "odd": name in odd}
            for name, text in bag.columns.items()
        ],
        "photos": [
            _photo(prediction, position, found, interface, earlier)
            for position in sorted(shown)
            if bag.photos
        ],
        "photo_count": len(bag.photos),
        "rejected": [[own.path, own.reason] for own in prediction.rejections],
    }


def _photo(
    prediction: Prediction,
    position: int,
    found: Sequence[Evidence],
    interface: Interface,
    earlier: PhotoIndex,
) -> Card:
    photo, own = prediction.bag.photos[position], [e for e in found if e.instance == position]
    assert isinstance(photo.content, bytes)
    image = Image.open(io.BytesIO(photo.content)).convert("RGB")
    regions = [(e.label, e.corners) for e in own if e.corners]
    small = [c for _, c in regions if max(c[2] - c[0], c[3] - c[1]) < _SMALL_REGION]
    reuse = next((reuse for reuse in prediction.reuses if reuse.position == position), None)
    views = served_sub_bags(prediction.bag, prediction.answer, interface)
    return {
        "name": photo.name,
        "view": views[position] if interface.reads_sub_bags else "",
        "picture": _address(image, _SIDE),
        "effect": next((e.effect for e in own if e.kind == "photo"), None),
        "odd": any(e.kind == "odd_photo" for e in own),
        "regions": regions,
        "close_up": _address(_around(image, small[0]), _CLOSE_UP_SIDE) if small else None,
        "reused": reuse
        and {
            "case": reuse.case,
            "name": reuse.photo,
            "picture": _address(Image.open(io.BytesIO(earlier.picture(reuse.key))), _SIDE),
        },
    }


def _around(image: Image.Image, corners: Corners) -> Image.Image:
    top, left, bottom, right = np.multiply(corners, [image.height, image.width] * 2)
    margin = max(bottom - top, right - left)
    box = np.clip([left - margin, top - margin, right + margin, bottom + margin], 0, image.size * 2)
    return image.crop(tuple(box.round().tolist()))


def _address(image: Image.Image, most_side: int) -> str:
    reduced, encoded = image.convert("RGB"), io.BytesIO()
    reduced.thumbnail((most_side, most_side))
    reduced.save(encoded, "WEBP", quality=60, method=2)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"
