"""When the nested model looks at regions, at what size, and what that rules out.

Its regions are the squares of a grid over the photo, which is scaled to `region_side` pixels.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.encoders.squares import SQUARE
from nested_mil_tf.methods.base import LearningProblem, Settings, Variation
from nested_mil_tf.methods.nested.config import NestedConfig

_SMALLEST_SIDE = 2 * SQUARE
_LARGEST_SIDE = 2048
# From this long side on, a mark may be lost when the photo is scaled to the backbone's input.
_LARGE_PHOTO = 512
_PHOTO_SIDE_PERCENTILE = 90
_BAGS_READ_FOR_BOXES = 20
_FLAGS_THAT_NEED_BOXES = ("privileged_method", "slack_lambda", "slack_output")


def region_defaults(problem: LearningProblem, settled: Settings) -> Settings:
    """Returns the default `marked_class`, and if boxes are used, turns on regions for them.

    Boxes are used by default where they came with --boxes, and nothing rules regions out. Records
    of VOC and COCO name MIML as their method, and their boxes are used here only on request.
    `settled` holds the config's fields that the options and the recipe have already fixed.
    """
    # Regions need photos, and classes to find in them, which an amount has not.
    if not (settled.get("backbone") and problem.task.marks_classes):
        return {}
    if "privileged" in settled:
        uses_boxes = settled["privileged"] == "boxes"
    else:
        has_boxes = any(entry.has_boxes for entry in problem.training_entries)
        may_use_regions = settled.get("region_side") != 0 and not any(_obstacles(settled))
        suits_nested = problem.records.schema.method == NestedConfig.method
        uses_boxes = has_boxes and may_use_regions and suits_nested
    defaults: Settings = {"marked_class": _marked_class(problem, uses_boxes)}
    if uses_boxes:
        defaults |= {"privileged": "boxes", "region_side": _photos_side(problem)}
    return defaults


def region_conflicts(problem: LearningProblem, config: NestedConfig) -> Iterator[str]:
    """Yields a message for each flag that can't go with regions, or that needs them."""
    if not config.region_side:
        if config.privileged == "boxes":
            yield "--privileged=boxes needs regions: photos, classes, and no --region_side=0."
        return
    asked = "--region_side" if "region_side" in problem.given else "--privileged=boxes"
    for obstacle in _obstacles(asdict(config)):
        yield f"{asked} looks at regions, which rules out {obstacle}. Remove either."
    if not problem.task.marks_classes:
        yield f"{asked} finds where a class shows, and not {problem.task.noun}. Remove it."
    if config.region_side < _SMALLEST_SIDE:
        yield f"--region_side={config.region_side} is too small. Give {_SMALLEST_SIDE} or more."
    # Records keep a long side of up to twice their stored size.
    longest_stored_side = 2 * problem.records.schema.stored_size
    # One square more is allowed, since the default side is rounded up to whole squares.
    if config.region_side > max(longest_stored_side, _SMALLEST_SIDE) + SQUARE:
        yield (
            f"--region_side={config.region_side} is more than these records keep of a photo. Run "
            f"`records` again with --stored_size={math.ceil(config.region_side / 2)}."
        )


def with_region_encoders(
    problem: LearningProblem, start: NestedConfig, whole_photos: list[Settings]
) -> list[Settings]:
    """Returns the encoders for `auto` to try, with and without regions, as changes to `start`.

    `whole_photos` are the backbones to try without regions. Regions use `start`'s backbone.

    - With --region_side, only `start` is tried; with --region_side=0, only `whole_photos`.
    - If boxes turned regions on, they come first. `whole_photos` follow, with the boxes turned
      off, unless one of the user's options needs boxes.
    - Otherwise regions come last, and only if the photos are large and nothing rules regions out.
    """
    given = problem.given
    if "region_side" in given:
        no_changes: Settings = {}
        return [no_changes] if start.region_side else whole_photos

    if start.region_side:  # `region_defaults` set it, because there are boxes.
        regions = _sides_to_try(start.region_side)
        if given.get("privileged") == "boxes" or given.keys() & _FLAGS_THAT_NEED_BOXES:
            return regions
        # "slack" is the default, and does nothing without privileged data.
        without_boxes = {"region_side": 0, "privileged": "none", "privileged_method": "slack"}
        return regions + [encoder | without_boxes for encoder in whole_photos]

    side = _photos_side(problem)
    suits_regions = problem.task.marks_classes and start.privileged == "none"
    if not suits_regions or side < _LARGE_PHOTO or any(_obstacles(asdict(start))):
        return whole_photos
    cheapest_first = _sides_to_try(side)[::-1]
    return whole_photos + cheapest_first


def region_variations(problem: LearningProblem, start: NestedConfig) -> list[Variation]:
    """Returns the other guess at which of two classes shows in a region, unless boxes settle it."""
    return [
        Variation(
            suits=problem.task.is_either_or and start.privileged != "boxes",
            label="regions that show the other class",
            changes={"marked_class": 1 - start.marked_class},
        )
    ]


def _sides_to_try(side: int) -> list[Settings]:
    """Returns regions at `side`, and then at half of it if that is still a large photo."""
    sides = [side]
    if side >= 2 * _LARGE_PHOTO:
        sides.append(_round_up_to_squares(side / 2))
    return [{"region_side": region_side} for region_side in sides]


def _obstacles(settings: Settings) -> Iterator[str]:
    """Yields each of the settings that rules out regions, in words for a message."""
    spec = spec_for(settings["backbone"])
    if not spec.has_coarse_map:
        yield f"a transformer, as --backbone={spec.name} is"
    if settings["paper_schedule"]:
        yield "--recipe=paper"
    if settings.get("fine_tune"):
        yield "a backbone that is fine-tuned"
    if settings.get("towers", "shared") != "shared":
        yield f"--towers={settings['towers']}"
    if settings.get("fill", "masked") != "masked":
        yield f"--fill={settings['fill']}"
    if settings.get("mirror"):
        yield "--mirror"


def _photos_side(problem: LearningProblem) -> int:
    """Returns the `region_side` at which most training photos need not be scaled down."""
    sides = [entry.photo_side for entry in problem.training_entries]
    usual_side = np.percentile(sides or [0], _PHOTO_SIDE_PERCENTILE)
    return _round_up_to_squares(min(usual_side, _LARGEST_SIDE))


def _round_up_to_squares(side: float) -> int:
    """Rounds a side in pixels up to a whole number of squares, and to at least two."""
    return max(math.ceil(side / SQUARE) * SQUARE, _SMALLEST_SIDE)


def _marked_class(problem: LearningProblem, uses_boxes: bool) -> int:
    """Returns which of two exclusive classes shows in a region: the one boxed most, or the rarer.

    Other tasks never read it, and get the config's default.
    """
    if not problem.task.is_either_or:
        return NestedConfig.marked_class
    records = problem.records
    train = records.labelled("train")
    box_counts = Counter[str]()
    if uses_boxes:
        boxed_bags = train[[records.entries[bag].has_boxes for bag in train]]
        for bag in records.read_all(boxed_bags[:_BAGS_READ_FOR_BOXES]):
            for photo in bag.photos:
                box_counts.update(box.label for box in photo.boxes or ())
    if box_counts:
        ((commonest_label, _),) = box_counts.most_common(1)
        return records.class_positions[commonest_label]
    return int(records.label_matrix(train).sum(axis=0).argmin())
