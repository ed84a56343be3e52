"""When the nested model looks at regions, at what size, and what that rules out."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.encoders.squares import SQUARE
from nested_mil_tf.methods.base import Assignment, Settings
from nested_mil_tf.methods.nested.config import NestedConfig

_LARGEST_SIDE = 2048
_LARGE_PHOTO = 512
_BAGS_READ_FOR_BOXES = 20
_OF_BOXES = ("privileged_method", "slack_lambda", "slack_output")


def region_defaults(assignment: Assignment, settled: Settings) -> Settings:
    """Boxes are used by default where they came with --boxes; VOC's and COCO's suit MIML."""
    if not (settled.get("backbone") and assignment.task.marks_classes):
        return {}
    has_boxes = any(entry.has_boxes for entry in assignment.training_entries)
    is_free = settled.get("region_side") != 0 and not any(_objections(settled))
    by_default = has_boxes and is_free and assignment.records.description.method == "nested"
    uses_boxes = settled.get("privileged", "boxes" if by_default else "none") == "boxes"
    own: Settings = {"marked_class": _marked_class(assignment, uses_boxes)}
    return own | (
        {"privileged": "boxes", "region_side": _own_side(assignment)} if uses_boxes else {}
    )


def region_conflicts(assignment: Assignment, config: NestedConfig) -> Iterator[str]:
    if not config.region_side:
        if config.privileged == "boxes":
            yield "--privileged=boxes needs regions: photos, classes, and no --region_side=0."
        return
    asked = "--region_side" if "region_side" in assignment.given else "--privileged=boxes"
    for objection in _objections(vars(config)):
        yield f"{asked} looks at regions, which rules out {objection}. Remove either."
    if not assignment.task.marks_classes:
        yield f"{asked} finds where a class shows, and not {assignment.task.noun}. Remove it."
    stored = assignment.records.description.stored_size
    if config.region_side < 2 * SQUARE:
        yield f"--region_side={config.region_side} is too small. Give {2 * SQUARE} or more."
    if config.region_side > max(2 * stored, 2 * SQUARE) + SQUARE:
        yield (
            f"--region_side={config.region_side} is more than these records keep of a photo. Run "
            f"`records` again with --stored_size={-(-config.region_side // 2)}."
        )


def with_region_candidates(
    assignment: Assignment, start: NestedConfig, whole: list[Settings]
) -> list[Settings]:
    """Regions come first where they were asked for or have boxes, and else after two backbones."""
    given, own_side = assignment.given, _own_side(assignment)
    side = start.region_side or own_side
    sides = [side, _in_squares(side / 2)] if side >= 2 * _LARGE_PHOTO else [side]
    if "region_side" in given:
        return [{}] if start.region_side else whole
    if start.region_side:
        needs_boxes = given.get("privileged") == "boxes" or given.keys() & _OF_BOXES
        plain = {"region_side": 0, "privileged": "none", "privileged_method": "slack"}
        others = [] if needs_boxes else [own | plain for own in whole]
        return [*({"region_side": own} for own in sides), *others]
    suits = assignment.task.marks_classes and start.privileged == "none"
    if not suits or own_side < _LARGE_PHOTO or any(_objections(vars(start))):
        return whole
    return [*whole[:2], *({"region_side": own} for own in reversed(sides)), *whole[2:]]


def _objections(settings: Settings) -> Iterator[str]:
    spec = spec_for(settings["backbone"])
    if not spec.has_coarse_map:
        yield f"a transformer, as --backbone={spec.name} is"
    if settings["paper_schedule"]:
        yield "--recipe=paper"
    if settings.get("fine_tune"):
        yield "a backbone that is fine-tuned"
    for name, only in (("towers", "shared"), ("fill", "masked")):
        if settings.get(name, only) != only:
            yield f"--{name}={settings[name]}"
    if settings.get("mirror"):
        yield "--mirror"


def _own_side(assignment: Assignment) -> int:
    sides = [entry.photo_side for entry in assignment.training_entries]
    return _in_squares(min(np.percentile(sides or [0], 90), _LARGEST_SIDE))


def _in_squares(side: float) -> int:
    return max(int(-(-side // SQUARE)), 2) * SQUARE


def _marked_class(assignment: Assignment, uses_boxes: bool) -> int:
    """The class that boxes show, or else the rarer."""
    records = assignment.records
    train = records.labelled("train")
    if not assignment.task.is_either_or:
        return 1
    boxed = train[[uses_boxes and records.entries[bag].has_boxes for bag in train]]
    photos = (p for bag in records.read_all(boxed[:_BAGS_READ_FOR_BOXES]) for p in bag.photos)
    if shown := Counter(box.label for photo in photos for box in photo.boxes or ()):
        return records.class_positions[shown.most_common(1)[0][0]]
    return int(records.targets(train).sum(axis=0).argmin())
