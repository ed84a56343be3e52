"""A case's card: what the review page shows of it, as JSON values for its script."""

import base64
import io
import os
from collections.abc import Sequence
from typing import Any

from PIL import Image

from nested_mil_tf.inference.model_card import ModelCard, without_prefix
from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.prediction.evidence import Evidence, served_sub_bags
from nested_mil_tf.prediction.rows import Prediction, Row, reasons_in
from nested_mil_tf.reports.review_page.saved_table import flagged_target_names
from nested_mil_tf.review.reasons import CHECKS, Facts, LowConfidence, NoAnswer, ReusedPhoto
from nested_mil_tf.review.similar_cases import SimilarCase
from tf_records.bag import NO_LABELS, Corners
from tf_records.schema import TargetSpec

_Json = dict[str, Any]

_MOST_PHOTOS = 12
PHOTO_SIDE = 400
"""The longest side of a photo on a card. It is shown larger when it is opened."""
_CLOSE_UP_SIDE = 192
_SIMILAR_SIDE = 160
_PARTS_OF_A_CASE = ("photo", "vector", "column")
# A region gets a close-up if both its sides are under this share of the photo's.
_SMALL_REGION = 0.08
_WHY_SPOT_CHECK = (
    "This case was drawn at random to test the model, so decide it without its answer."
)
_WHY_TO_LEARN_FROM = "The model would learn much from this case, so give the right answer."


def case_card(prediction: Prediction, model: ModelCard) -> _Json:
    """Returns a case's card. That of a spot check has nothing that would tell the model's answer.

    "why" is a sentence for the reviewer, and "ask_for" the view that would help most. "targets",
    "columns", "photos" and the "similar" cases have an item each, and "rejected" a name and a
    reason for each photo that could not be used.
    """
    bag = prediction.bag
    row = prediction.row
    is_spot_check = row["spot_check"]
    evidence = [] if is_spot_check else prediction.evidence(model)
    # The card explains the first target that is in doubt.
    doubted = [target for target in model.targets if target.name in flagged_target_names(row)]
    explained = (doubted or model.targets)[0]
    strongest = _strongest_effect(evidence, explained)
    return {
        "why": _why(prediction, evidence, explained, model),
        "ask_for": "" if is_spot_check else row["ask_for"],
        "targets": [_target(target, row) for target in model.targets],
        "columns": [_column(name, text, evidence, strongest) for name, text in bag.columns.items()],
        "photos": [
            _photo(prediction, position, evidence, strongest, model)
            for position in _photos_to_show(prediction, evidence)
        ],
        "similar": [] if is_spot_check else [_similar(other) for other in prediction.similar],
        "photo_count": len(bag.photos),
        "rejected": [
            [_file_name(rejection.path), rejection.reason] for rejection in prediction.rejections
        ],
    }


def _strongest_effect(evidence: Sequence[Evidence], target: TargetSpec) -> Evidence | None:
    """Returns the instance or column that moved the target's answer most.

    It is None if fewer than two moved it, since there is then nothing to single out.
    """
    effects = [
        piece
        for piece in evidence
        if piece.target == target.name and piece.effect and piece.kind in _PARTS_OF_A_CASE
    ]
    if len(effects) < 2:
        return None
    return max(effects, key=lambda piece: abs(piece.effect or 0))


def _why(
    prediction: Prediction, evidence: Sequence[Evidence], target: TargetSpec, model: ModelCard
) -> str:
    """Returns a sentence on why the case needs a person. It gives only the gravest reason."""
    row = prediction.row
    reasons = reasons_in(row)
    if row["spot_check"] and ReusedPhoto.reason not in reasons:
        return _WHY_SPOT_CHECK
    # --label_next chose this case, and nothing but low confidence, if that, is wrong with it.
    if not reasons or (row.get("label_next") and reasons == [LowConfidence.reason]):
        return _WHY_TO_LEARN_FROM
    gravest = max(reasons, key=lambda reason: CHECKS[reason].gravity)
    sentence = CHECKS[gravest].explain(_facts(prediction, evidence, target, model))
    if target.name and gravest == LowConfidence.reason:
        return f"{target.name}: {sentence}"
    return sentence


def _facts(
    prediction: Prediction, evidence: Sequence[Evidence], target: TargetSpec, model: ModelCard
) -> Facts:
    """Returns what the `Check.explain` sentences may mention of this case."""
    row = prediction.row
    doubt = ""
    if NoAnswer.reason not in reasons_in(row):
        doubt = task_of(target).doubt(without_prefix(row, target))
    # To a model without named views, the only thing that a case can lack is photos at all.
    missing_views = ["photos"]
    if model.reads_sub_bags:
        views = served_sub_bags(prediction.bag, prediction.answer, model)
        missing_views = [f"the view {view}" for view in model.sub_bags if view not in views]
    odd_positions = [piece.instance for piece in evidence if piece.kind == "odd_photo"]
    return Facts(
        doubt=doubt,
        missing_views=missing_views,
        odd_photos=[f"photo {position + 1}" for position in odd_positions if position is not None],
        odd_columns=[piece.sub_bag for piece in evidence if piece.kind == "odd_column"],
        reused_from=[reuse.case for reuse in prediction.reuses],
        rejected=row["photos_rejected"],
    )


def _target(target: TargetSpec, row: Row) -> _Json:
    """Returns the cells of the target's answer, and whether to mark it as the one in doubt."""
    if row["spot_check"]:
        return {"answer": [], "in_doubt": False}
    cells = without_prefix(row, target)
    return {
        "answer": [cells[name] for name in task_of(target).answer_columns],
        # A lone target has no name, and needs no mark.
        "in_doubt": bool(target.name) and target.name in flagged_target_names(row),
    }


def _column(
    name: str, text: str, evidence: Sequence[Evidence], strongest: Evidence | None
) -> _Json:
    """Returns a filled cell, with whether it weighed most and whether it is unlike training's."""
    # The evidence of a column has the column's name in `sub_bag`.
    weighed_most = bool(strongest and strongest.kind == "column" and strongest.sub_bag == name)
    is_odd = any(piece.kind == "odd_column" and piece.sub_bag == name for piece in evidence)
    return {"name": name, "text": text, "weighed_most": weighed_most, "odd": is_odd}


def _photos_to_show(prediction: Prediction, evidence: Sequence[Evidence]) -> list[int]:
    """Returns the positions of the photos to show, in the case's order.

    If there are too many, the reused ones are kept first, then those that are odd or have a region.
    """
    photo_count = len(prediction.bag.photos)
    if not photo_count:
        return []
    positions = [reuse.position for reuse in prediction.reuses]
    for piece in evidence:
        # Every photo has evidence of the kind "photo", which is its effect.
        if piece.kind != "photo" and piece.instance is not None:
            positions.append(piece.instance)
    positions += range(photo_count)
    return sorted(list(dict.fromkeys(positions))[:_MOST_PHOTOS])


def _photo(
    prediction: Prediction,
    position: int,
    evidence: Sequence[Evidence],
    strongest: Evidence | None,
    model: ModelCard,
) -> _Json:
    """Returns a photo with its regions, a close-up of a small one, and any photo that it copies."""
    photo = prediction.bag.photos[position]
    assert isinstance(photo.content, bytes)
    image = _decode(photo.content)
    photo_evidence = [piece for piece in evidence if piece.instance == position]
    regions = _regions(photo_evidence, prediction.row, model)
    close_up = None
    small_regions = [corners for _, corners in regions if _is_small(corners)]
    if small_regions:
        close_up = _data_url(_crop_around(image, small_regions[0]), _CLOSE_UP_SIDE)
    reused = None
    if reuses := [reuse for reuse in prediction.reuses if reuse.position == position]:
        earlier_picture = _data_url(_decode(reuses[0].picture), PHOTO_SIDE)
        reused = {"case": reuses[0].case, "picture": earlier_picture}
    views = served_sub_bags(prediction.bag, prediction.answer, model)
    return {
        "number": position + 1,
        "name": _file_name(photo.name),
        "view": views[position] if model.reads_sub_bags else "",
        "picture": _data_url(image, PHOTO_SIDE),
        "regions": regions,
        "close_up": close_up,
        "reused": reused,
        "odd": any(piece.kind == "odd_photo" for piece in photo_evidence),
        "weighed_most": strongest is not None and strongest.instance == position,
    }


def _similar(other: SimilarCase) -> _Json:
    picture = _data_url(_decode(other.picture), _SIMILAR_SIDE)
    return {"case": other.case, "answers": other.answers, "picture": picture}


def _regions(evidence: Sequence[Evidence], row: Row, model: ModelCard) -> list[tuple[str, Corners]]:
    """Returns each region to draw, with what the model looked for there: a class, or a target."""
    target_named = {target.name: target for target in model.targets}
    regions = []
    for piece in evidence:
        if not piece.corners:
            continue
        target = target_named[piece.target]
        if _answer_is_an_absence(target, row, model):
            continue
        looked_for = piece.label
        if target.name:
            is_class = piece.label in target.classes
            looked_for = f"{target.name}: {piece.label}" if is_class else target.name
        regions.append((looked_for, piece.corners))
    return regions


def _answer_is_an_absence(target: TargetSpec, row: Row, model: ModelCard) -> bool:
    """Whether the answer is no label, or a class such as "undamaged", which no region can show."""
    answer = without_prefix(row, target).get("label")
    unmarked_class = model.unmarked_classes.get(target.name)
    return answer == NO_LABELS or (unmarked_class is not None and answer == unmarked_class)


def _is_small(corners: Corners) -> bool:
    """Whether a region needs a close-up. Its corners are shares of the photo's sides."""
    top, left, bottom, right = corners
    return max(bottom - top, right - left) < _SMALL_REGION


def _crop_around(image: Image.Image, corners: Corners) -> Image.Image:
    """Returns a region with a margin of its own size, as far as the image reaches."""
    top, left, bottom, right = corners
    top *= image.height
    bottom *= image.height
    left *= image.width
    right *= image.width
    margin = max(bottom - top, right - left)
    box = (
        max(left - margin, 0),
        max(top - margin, 0),
        min(right + margin, image.width),
        min(bottom + margin, image.height),
    )
    return image.crop(box)


def _file_name(path: str) -> str:
    """Returns the last part of a path with either kind of slash."""
    return os.path.basename(path.replace("\\", "/"))


def _decode(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content)).convert("RGB")


def _data_url(image: Image.Image, longest_side: int) -> str:
    """Returns a `data:` URL of the image as a small WebP, so that the page needs no other file."""
    reduced = image.copy()
    reduced.thumbnail((longest_side, longest_side))
    encoded = io.BytesIO()
    reduced.save(encoded, "WEBP", quality=60, method=2)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"
