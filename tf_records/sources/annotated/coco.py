"""Reads COCO: a JSON file of images and boxes for each part of the data, and any captions.

A part is what one such file holds, such as train2017.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tf_records import limits
from tf_records.bag import Bag, LeftOut, Source, Split
from tf_records.errors import InputError, listing
from tf_records.sources.annotated.boxes import BoxMeasurer, PixelBox, parse_pixels
from tf_records.sources.annotated.coco_files import CocoFile, locate_photos
from tf_records.sources.annotated.detection import (
    detection_schema,
    has_known_labels,
    labels_of,
    single_photo_bag,
    split_for_validation_photos,
    with_objects,
    with_unknown_labels,
)
from tf_records.sources.folders.tree import FolderTree
from tf_records.sources.names import LabelNames, label_spelling, unique_ids
from tf_records.sources.plan import ReadPlan
from tf_records.user_files import open_text, parsing

JsonObject = dict[str, Any]

_WORD_VAL = re.compile(r"(?<![a-z])val(?![a-z])", re.IGNORECASE)
_BBOX_FIELDS = ("x", "y", "width", "height")


class _Category(NamedTuple):
    """A category that a file lists. It becomes a class only if an annotation uses it."""

    name: str
    where: str


@dataclass(frozen=True)
class _Part:
    """What one file holds: a case for each image, with its `file_name` as the id and no split."""

    file: CocoFile
    bags: list[Bag]
    categories: list[_Category]

    @property
    def is_labelled(self) -> bool:
        return any(labels_of(bag) for bag in self.bags)


def read_coco(tree: FolderTree, files: list[CocoFile], plan: ReadPlan) -> Source:
    """Reads each image of the `files` as a case. Its labels are the categories of its boxes."""
    label_names = LabelNames()
    measurer = BoxMeasurer(first_pixel=0, checks_stated_sizes=plan.wants_targets)
    parts = [_read_part(tree, file, label_names, measurer) for file in files]
    has_images = any(part.bags for part in parts)
    has_labels = any(part.is_labelled for part in parts)
    if not has_images or (plan.wants_targets and not has_labels):
        raise InputError(
            f"{tree.root}: {listing(file.title for file in files)} hold no annotated image. "
            "Export the images with their boxes, as COCO instances."
        )
    joined = _join_parts(parts, wants_labels=plan.wants_targets)

    categories = {name: where for part in parts for name, where in part.categories}
    used_names = set(label_names.classes)
    left_out = list(joined.left_out)
    if plan.wants_targets:
        for name, where in categories.items():
            if name not in used_names:
                left_out.append(LeftOut("category name", name, where, "no annotation uses it"))
    return Source(
        name=tree.name,
        bags=joined.bags,
        schema=detection_schema(name for name in categories if name in used_names),
        notes=tuple(joined.notes),
        warnings=measurer.warnings,
        left_out=(*left_out, *measurer.left_out, *_list_unused_files(tree, parts)),
    )


class _JoinedParts(NamedTuple):
    """The cases of all the files, and what to tell the user about each file."""

    bags: list[Bag]
    notes: list[str]
    left_out: list[LeftOut]


def _join_parts(parts: list[_Part], *, wants_labels: bool) -> _JoinedParts:
    """Joins the parts' cases into one list, and gives them their splits and unique ids.

    A part without annotations is left out if the caller `wants_labels`. An id is the image's file
    name, with the part's name before it if any two cases would share one.
    """
    labelled_splits = {part.file.split for part in parts if part.is_labelled}
    bags: list[Bag] = []
    long_ids = []
    notes = []
    left_out = []
    for part in parts:
        name = part.file.part_name
        if wants_labels and not part.is_labelled:
            notes.append(f"{name}: left out, as it has no annotations.")
            reason = "its COCO file has no annotations"
            left_out += [
                LeftOut("photo", bag.id, bag.photos[0].origin, reason) for bag in part.bags
            ]
            continue

        split = _choose_split(part.file, labelled_splits)
        new_bags = part.bags
        # The parts without a split come last, so any that they repeat are in `bags` by now.
        if split is None:
            new_bags, repeats = _drop_repeats(part.bags, earlier_bags=bags)
            left_out += repeats
        if not part.is_labelled:
            new_bags = [with_unknown_labels(bag) for bag in new_bags]
        bags += [replace(bag, split=split) for bag in new_bags]
        long_ids += [f"{name}/{bag.id}" for bag in new_bags]
        captioned_count = sum(1 for bag in new_bags if bag.captions)
        notes.append(
            f"{name}: {len(new_bags):,} COCO images, {captioned_count:,} with captions; "
            f"split {split or 'not stated'}."
        )

    ids = unique_ids([bag.id for bag in bags], long_ids)
    renamed = [_rename(bag, bag_id) for bag, bag_id in zip(bags, ids, strict=True)]
    return _JoinedParts(renamed, notes, left_out)


def _rename(bag: Bag, name: str) -> Bag:
    """Returns a case of one photo with `name` as both its id and its photo's name."""
    [photo] = bag.photos
    return replace(bag, id=name, photos=(replace(photo, name=name),))


def _choose_split(file: CocoFile, labelled_splits: Collection[Split | None]) -> Split | None:
    """Returns the split of a file's images, which is usually the one in its name.

    But validation images become the test split if no test file has labels, as in the benchmark. If
    one has, they are trained on, though only if the file's name says "val" exactly.
    """
    if file.split != "validation":
        return file.split
    split = split_for_validation_photos(labelled_splits)
    # A user who writes `valid` or `validation` does not expect them to be trained on.
    if split == "train" and not _WORD_VAL.search(file.part_name):
        return "validation"
    return split


def _drop_repeats(bags: list[Bag], earlier_bags: list[Bag]) -> tuple[list[Bag], list[LeftOut]]:
    """Returns the cases whose photos no earlier one has, and a notice for each of the others.

    People keep the file of all images beside the files that they split it into. A repeat with
    other labels is refused.
    """
    earlier_by_photo = {bag.photos[0].content: bag for bag in earlier_bags}
    new_bags = []
    repeats = []
    for bag in bags:
        [photo] = bag.photos
        earlier = earlier_by_photo.get(photo.content)
        if earlier is None:
            new_bags.append(bag)
        elif earlier.targets == bag.targets or not has_known_labels(earlier):
            reason = "another COCO file has the same photo"
            repeats.append(LeftOut("repeated image", bag.id, photo.origin, reason))
        else:
            raise InputError(
                f"{photo.origin}: {bag.id!r} has other labels in {earlier.photos[0].origin}. Move "
                "one of the files away, or give the one that you mean as --source."
            )
    return new_bags, repeats


def _list_unused_files(tree: FolderTree, parts: list[_Part]) -> list[LeftOut]:
    """Returns a notice for each file that is neither a part's JSON nor one of its photos."""
    photo_paths = {os.path.normpath(bag.photos[0].content) for part in parts for bag in part.bags}
    used = {file for file in tree.files if os.path.normpath(tree.path(file)) in photo_paths}
    for part in parts:
        used |= {part.file.path, part.file.captions_path}
    return tree.list_unused(used, reason_for_photo=lambda _: "in no COCO file that was read")


class _Document:
    """A parsed COCO file. Its methods check the entries of a section as they return them."""

    def __init__(self, path: Path, title: str) -> None:
        """Reads the file at `path`, which messages call `title`."""
        self.title = title
        remedy = "Mend it there, or export it again."
        with parsing(path, "JSON", remedy), open_text(path, limits.MAX_JSON_BYTES) as file:
            self._content = json.load(file, object_hook=_drop_segmentation)

    def entries(self, section: str, *required_fields: str) -> list[JsonObject]:
        """Returns a section's entries, if any. Refuses one that lacks a required field."""
        entries = None
        if isinstance(self._content, dict):
            entries = self._content.get(section) or []
        if not isinstance(entries, list):
            raise InputError(f"{self.title} has no list of {section!r}. Export it as COCO JSON.")
        for number, entry in enumerate(entries, start=1):
            for field in required_fields:
                if not isinstance(entry, dict) or entry.get(field) is None:
                    raise InputError(
                        f"{self.title}: entry {number} of {section!r} has no {field!r}. "
                        "Add it, or delete the entry."
                    )
        return entries

    def index(self, section: str, entries: list[JsonObject], field: str) -> dict[str, JsonObject]:
        """Returns a section's entries by the text of one field. Refuses two that share it."""
        by_field: dict[str, JsonObject] = {}
        for entry in entries:
            key = str(entry[field])
            if key in by_field:
                raise InputError(
                    f"{self.title}: two {section} have the {field} {entry[field]!r}. "
                    "Give each its own."
                )
            by_field[key] = entry
        return by_field


def _drop_segmentation(entry: JsonObject) -> JsonObject:
    """Removes an object's outline, which is unused and would take most of full COCO's memory."""
    entry.pop("segmentation", None)
    return entry


def _read_part(
    tree: FolderTree, file: CocoFile, label_names: LabelNames, measurer: BoxMeasurer
) -> _Part:
    """Reads one file with its captions, and adds the categories that it uses to `label_names`."""
    document = _Document(Path(tree.path(file.path)), file.title)
    image_entries = document.entries("images", "id", "file_name")
    images = document.index("images", image_entries, "id")
    file_names = list(document.index("images", image_entries, "file_name"))
    categories = _read_categories(document)
    boxes_by_image = _read_boxes(document, images.keys(), categories, label_names)
    captions_by_image = _read_captions(Path(tree.path(file.captions_path)))
    paths = locate_photos(tree, file, file_names)

    bags = []
    for (image_id, image), name, path in zip(images.items(), file_names, paths, strict=True):
        origin = f"{document.title}, image {image_id}"
        boxes = boxes_by_image.get(image_id, [])
        measured = measurer.measure(
            boxes,
            path,
            width=image.get("width"),
            height=image.get("height"),
            where=f"{origin} ({name})",
        )
        bag = single_photo_bag(name, path, name=name, origin=origin)
        labels = [box.label for box in boxes]
        bag = with_objects(bag, labels, measured.boxes, annotated_size=measured.size)
        bags.append(replace(bag, captions=tuple(captions_by_image.get(image_id, ()))))
    return _Part(file, bags, list(categories.values()))


def _read_categories(document: _Document) -> dict[str, _Category]:
    """Returns the file's categories by their ids."""
    entries = document.entries("categories", "id", "name")
    categories = {}
    for category_id, entry in document.index("categories", entries, "id").items():
        name = label_spelling(str(entry["name"]))
        categories[category_id] = _Category(name, f"{document.title}, category {category_id}")
    return categories


def _read_boxes(
    document: _Document,
    image_ids: Collection[str],
    categories: dict[str, _Category],
    label_names: LabelNames,
) -> dict[str, list[PixelBox]]:
    """Returns the boxes by their image's id, and adds each category in use to `label_names`."""
    label_by_category: dict[str, str] = {}
    boxes_by_image = defaultdict(list)
    annotations = document.entries("annotations", "image_id", "category_id", "bbox")
    for number, annotation in enumerate(annotations, start=1):
        annotation_id = annotation.get("id", f"number {number}")
        where = f"{document.title}, annotation {annotation_id}"
        image_id = _referenced_id(annotation, "image_id", image_ids, where)
        category_id = _referenced_id(annotation, "category_id", categories, where)
        if category_id not in label_by_category:
            category = categories[category_id]
            label_by_category[category_id] = label_names.add(category.name, category.where)
        box = _parse_bbox(annotation["bbox"], label_by_category[category_id], where)
        boxes_by_image[image_id].append(box)
    return boxes_by_image


def _referenced_id(
    annotation: JsonObject, field: str, listed_ids: Collection[str], where: str
) -> str:
    """Returns the id in an annotation's field as text, or refuses one that is not listed."""
    referenced_id = str(annotation[field])
    if referenced_id not in listed_ids:
        raise InputError(
            f"{where}: {field} {annotation[field]!r} is not listed in the file. "
            "List it, or delete the annotation."
        )
    return referenced_id


def _parse_bbox(bbox: Any, label: str, where: str) -> PixelBox:
    """Returns the box that COCO writes as [x, y, width, height]."""
    if not isinstance(bbox, list) or len(bbox) != len(_BBOX_FIELDS):
        raise InputError(f"{where}: bbox is {bbox!r}. Write it as [x, y, width, height].")
    x, y, width, height = parse_pixels(bbox, _BBOX_FIELDS, where)
    return PixelBox(x, y, x + width, y + height, label, where)


def _read_captions(path: Path) -> dict[str, list[str]]:
    """Returns the captions by their image's id; none if there is no such file."""
    if not path.exists():
        return {}
    captions_by_image = defaultdict(list)
    for entry in _Document(path, path.name).entries("annotations", "image_id", "caption"):
        if caption := str(entry["caption"]).strip():
            captions_by_image[str(entry["image_id"])].append(caption)
    return captions_by_image
