"""Tunes the slack loss of MIML-FCN+ on a part of the training cases, and prints a Markdown table.

    python -m benchmarks.slack RECORDS FOLDER

The records need boxes. A third of their training cases are held out, and their test cases are not
read. Each row's gain is over the same training without boxes. The slack stream's error is its
squared error as a share of that of always giving zero. One row has boxes round the whole photo,
which tell nothing. The last rows add the true boxes to every photo's regions, held-out ones too,
which no proposal network could better.
"""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from nested_mil_tf.config import WindowShapes
from nested_mil_tf.encoders.regions import overlaps
from nested_mil_tf.encoders.windows import windows
from nested_mil_tf.experiments.claims import paired_gap
from nested_mil_tf.experiments.context import ExperimentContext
from nested_mil_tf.experiments.miml_tables import MimlCell
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.train_loop.placement import make_placement
from nested_mil_tf.training.target_setup import resolve
from tf_records.bag import Bag, Box, Photo, Source
from tf_records.records import DESCRIPTION_FILE, Records
from tf_records.splitting.folds import validation_split
from tf_records.writing.writer import write_records

_OPTIONS = TrainOptions(
    recipe="paper", model="miml", image_size=448, fine_tune=False, epochs=4, learning_rate=1e-4
)
_GRID = 28  # The side of VGG16's last map at that size.
_PARTS = 3
_LAMBDAS = (0.01, 0.1, 1.0, 10.0)
_MORE_ROUNDS = 4
_MATCHING_IOU = 0.5
_HEADER = (
    "| Regions | Boxes teach | Held-out mAP | Gain | Slack stream's error | Reversed gradients |\n"
    "| --- | --- | --- | --- | --- | --- |"
)


def main(records_folder: str, folder: str) -> None:
    """Trains into the folder, where a second run finds what is finished."""
    records = Records(records_folder)
    split_bags = list(_training_bags_split_again(records))
    shapes: WindowShapes
    for shapes in ("squares", "rectangles"):
        print(_coverage(split_bags, shapes))

    print(_HEADER)
    context = _context(records, split_bags, os.path.join(folder, "windows"))
    maps = {}
    changes: dict[str, Any]
    for output, slack_lambda in product(("bag", "label"), _LAMBDAS):
        changes = {"slack_output": output, "slack_lambda": slack_lambda}
        maps[output, slack_lambda] = _print_row(context, "Windows", changes)
    output, slack_lambda = max(maps, key=maps.__getitem__)
    best = {"slack_output": output, "slack_lambda": slack_lambda}
    _print_row(context, "Windows", best | {"slack_rounds": _MORE_ROUNDS})
    _print_row(context, "Windows", {"privileged_method": "direct"})

    without_places = _changed(split_bags, _with_whole_photo_boxes)
    context = _context(records, without_places, os.path.join(folder, "whole_photo_boxes"))
    _print_row(context, "Windows, and boxes round the whole photo", best)

    with_boxes = _changed(split_bags, _with_boxes_as_proposals)
    context = _context(records, with_boxes, os.path.join(folder, "true_boxes"))
    for changes in (best, {"privileged_method": "direct"}):
        _print_row(context, "Windows and the true boxes", changes)


def _training_bags_split_again(records: Records) -> Iterator[Bag]:
    """Yields the training and validation cases, of which a part are now called test cases."""
    bags = records.labelled("train", "validation")
    _, held_out = validation_split(records, bags, _PARTS, seed=0)
    for bag, is_held_out in zip(records.read_all(bags), np.isin(bags, held_out), strict=True):
        yield replace(bag, split="test" if is_held_out else "train")


def _window_corners(shapes: WindowShapes) -> np.ndarray:
    return np.array(windows(shapes, _GRID), np.float32) / _GRID


def _box_corners(photo: Photo) -> np.ndarray:
    return np.array([box.corners for box in photo.boxes or ()], np.float32).reshape(-1, 4)


def _changed(bags: list[Bag], change: Callable[[Photo], Photo]) -> list[Bag]:
    return [replace(bag, photos=tuple(map(change, bag.photos))) for bag in bags]


def _with_whole_photo_boxes(photo: Photo) -> Photo:
    """Returns the photo with boxes that say nothing of where their objects are."""
    if not photo.boxes:
        return photo
    return replace(photo, boxes=tuple(Box(box.label, (0, 0, 1, 1)) for box in photo.boxes))


def _with_boxes_as_proposals(photo: Photo) -> Photo:
    return replace(photo, proposals=np.vstack([_window_corners("rectangles"), _box_corners(photo)]))


def _coverage(bags: list[Bag], shapes: WindowShapes) -> str:
    """Returns a sentence on how many boxes, and how many of the photos' labels, a window fits."""
    corners = _window_corners(shapes)
    boxes_fitted = []
    labels_fitted: list[bool] = []
    for photo in (photo for bag in bags for photo in bag.photos if photo.boxes):
        is_fitted = overlaps(corners, _box_corners(photo)).numpy().max(axis=0) >= _MATCHING_IOU
        labels = np.array([box.label for box in photo.boxes or ()])
        boxes_fitted.extend(is_fitted)
        labels_fitted.extend(is_fitted[labels == label].any() for label in np.unique(labels))
    return (
        f"{len(corners)} {shapes} reach an IoU of {_MATCHING_IOU} for {np.mean(boxes_fitted):.0%} "
        f"of {len(boxes_fitted):,} boxes, and for {np.mean(labels_fitted):.0%} of the labels."
    )


def _context(original: Records, bags: list[Bag], folder: str) -> ExperimentContext:
    """Returns an experiment with one seed on these cases, which are written into the folder."""
    path = os.path.join(folder, "records")
    if not os.path.exists(os.path.join(path, DESCRIPTION_FILE)):
        source = Source("a part of the training cases", bags, original.schema, is_prepared=True)
        write_records(source, path, original.schema.stored_size, max_rejected=0)
    records = Records(path)
    start = resolve(records, _OPTIONS, precision=None).config
    return ExperimentContext(records, folder, start, _OPTIONS, 1, make_placement("single", None))


def _print_row(context: ExperimentContext, regions: str, changes: dict[str, Any]) -> float:
    """Trains with boxes and without, prints the row, and returns the mAP with them."""
    (config,) = context.configs(**changes)
    config = replace(config, takes_turns_alone=not config.uses_slack)
    without = replace(
        context.start, privileged="none", takes_turns_alone=True, slack_rounds=config.slack_rounds
    )
    ours, control = (MimlCell(context, regions, [one]) for one in (config, without))
    gap = paired_gap(ours.credits(), control.credits())
    ((result,),) = ours.by_seed()
    way, error, reversed_share = "Directly", "", ""
    if config.uses_slack:
        rounds = config.slack_rounds
        way = f"By {config.slack_output}, lambda {config.slack_lambda:g}, {rounds} rounds"
        slack_turn = result["phases"][f"slack stream {rounds}"]
        error = f"{slack_turn['train/loss'] / slack_turn['train/loss_of_zero']:.0%}"
        loss_turn = result["phases"][f"loss stream {rounds}"]
        reversed_share = f"{loss_turn['train/reversed_gradient_share']:.1%}"
    gain = f"{gap.gain:+.1f} ({gap.low:+.1f} to {gap.high:+.1f})"
    cells = [regions, way, f"{result['mean_ap']:.1f}", gain, error, reversed_share]
    print("|", " | ".join(cells), "|", flush=True)
    return result["mean_ap"]


if __name__ == "__main__":
    main(*sys.argv[1:])
