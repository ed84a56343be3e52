"""What the page shows of one case, as plain values for its script."""

import base64
import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from nested_mil_tf.inference.model_card import ModelCard, without_prefix
from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.prediction.evidence import Evidence, served_sub_bags
from nested_mil_tf.prediction.rows import Prediction, reasons_in
from nested_mil_tf.review.base import Facts
from nested_mil_tf.review.reasons import CHECKS, SEPARATOR, LowConfidence, NoAnswer, ReusedPhoto
from tf_records.bag import NO_LABELS, Corners
from tf_records.schema import TargetSpec

Card = dict[str, Any]

_MOST_PHOTOS = 12
_SIDE, _CLOSE_UP_SIDE = 400, 192
_SMALL_REGION = 0.08
_SPOT_CHECK = "This case was drawn at random to test the model, so decide it without its answer."
_TO_LEARN_FROM = "The model would learn much from this case, so give the right answer."


def card(prediction: Prediction, model_card: ModelCard) -> Card:
    """Of a spot check, nothing that would tell the model's answer."""
    bag, row, is_blind = prediction.bag, prediction.row, prediction.row["spot_check"]
    found = [] if is_blind else prediction.evidence(model_card)
    doubted = row.get("review_targets", "").split(SEPARATOR)
    target = next((own for own in model_card.targets if own.name in doubted), model_card.targets[0])
    telling = [e.instance for e in found if e.kind != "photo" and e.instance is not None]
    reused = [own.position for own in prediction.reuses]
    shown = list(dict.fromkeys([*reused, *telling, *range(len(bag.photos))]))[:_MOST_PHOTOS]
    own = [e for e in found if e.target == target.name and e.effect and e.kind != "sub_bag"]
    strongest = max(own, key=lambda e: abs(e.effect or 0)) if len(own) > 1 else None
    regions = [e for e in found if e.corners and _shows(e, model_card, row)]
    return {
        "why": _why(prediction, found, target, model_card),
        "ask_for": "" if is_blind else row["ask_for"],
        "targets": [
            _answer(one, without_prefix(row, one), is_blind, doubted) for one in model_card.targets
        ],
        "columns": [
            {
                "name": name,
                "text": text,
                "weighed_most": bool(
                    strongest and strongest.kind == "column" and strongest.sub_bag == name
                ),
                "odd": any(e.kind == "odd_column" and e.sub_bag == name for e in found),
            }
            for name, text in bag.columns.items()
        ],
        "photos": [
            _photo(prediction, at, [e for e in regions if e.instance == at], model_card)
            | {"odd": any(e.kind == "odd_photo" and e.instance == at for e in found)}
            | {"weighed_most": bool(strongest and strongest.instance == at)}
            for at in sorted(shown)
            if bag.photos
        ],
        "photo_count": len(bag.photos),
        "rejected": [[_short(own.path), own.reason] for own in prediction.rejections],
    }


def _why(
    prediction: Prediction, found: Sequence[Evidence], target: TargetSpec, model_card: ModelCard
) -> str:
    """Of several reasons, the gravest."""
    bag, row, reasons = prediction.bag, prediction.row, reasons_in(prediction.row)
    if row["spot_check"] and ReusedPhoto.reason not in reasons:
        return _SPOT_CHECK
    if not reasons or (row.get("label_next") and reasons == [LowConfidence.reason]):
        return _TO_LEARN_FROM
    views = served_sub_bags(bag, prediction.answer, model_card)
    odd = [e.instance + 1 for e in found if e.kind == "odd_photo" and e.instance is not None]
    facts = Facts(
        doubt=""
        if NoAnswer.reason in reasons
        else task_of(target).doubt(without_prefix(row, target)),
        missing_views=[f"the view {name}" for name in model_card.sub_bags if name not in views]
        if model_card.reads_sub_bags
        else ["photos"],
        odd_photos=[f"photo {number}" for number in odd],
        odd_columns=[e.sub_bag for e in found if e.kind == "odd_column"],
        reused_from=[own.case for own in prediction.reuses],
        rejected=row["photos_rejected"],
    )
    reason = ReusedPhoto.reason if prediction.reuses else reasons[-1]
    about = f"{target.name}: " * bool(target.name and reason == LowConfidence.reason)
    return about + CHECKS[reason].explain(facts)


def _answer(
    target: TargetSpec, cells: dict[str, Any], is_blind: bool, doubted: Sequence[str]
) -> Card:
    if is_blind:
        return {"answer": [], "in_doubt": False}
    return {
        "answer": [cells[name] for name in task_of(target).answer_columns],
        "in_doubt": bool(target.name) and target.name in doubted,
    }


def _shows(region: Evidence, model_card: ModelCard, row: dict[str, Any]) -> bool:
    """An answer that there is nothing has no place."""
    target = next(own for own in model_card.targets if own.name == region.target)
    unmarked_class = model_card.unmarked_classes.get(target.name)
    return without_prefix(row, target).get("label") not in (NO_LABELS, unmarked_class or NO_LABELS)


def _photo(
    prediction: Prediction, position: int, regions: Sequence[Evidence], model_card: ModelCard
) -> Card:
    photo = prediction.bag.photos[position]
    assert isinstance(photo.content, bytes)
    image = Image.open(io.BytesIO(photo.content)).convert("RGB")
    boxes = [
        (e.target or e.label if e.label == "value" else e.label, e.corners)
        for e in regions
        if e.corners
    ]
    small = [c for _, c in boxes if max(c[2] - c[0], c[3] - c[1]) < _SMALL_REGION]
    reuse = next((reuse for reuse in prediction.reuses if reuse.position == position), None)
    views = served_sub_bags(prediction.bag, prediction.answer, model_card)
    return {
        "number": position + 1,
        "name": _short(photo.name),
        "view": views[position] if model_card.reads_sub_bags else "",
        "picture": _address(image, _SIDE),
        "regions": boxes,
        "close_up": _address(_around(image, small[0]), _CLOSE_UP_SIDE) if small else None,
        "reused": reuse
        and {"case": reuse.case, "picture": _address(Image.open(io.BytesIO(reuse.picture)), _SIDE)},
    }


def _short(path: str) -> str:
    return os.path.basename(path.replace("\\", "/"))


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
