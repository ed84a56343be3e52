"""COCO: a JSON file of images and boxes for each part of the data, and any captions."""

import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tf_records import limits
from tf_records.bag import ONLY_SUB_BAG, Bag, LeftOut, Photo, Source
from tf_records.errors import InputError, listing
from tf_records.schema import Schema, TargetSpec
from tf_records.sources.annotated.boxes import detection_split, pixel_numbers
from tf_records.sources.annotated.coco_files import CocoFile, locate_photos
from tf_records.sources.annotated.photo_sizes import BoxMeasurer, PixelBox
from tf_records.sources.folders.tree import FolderTree
from tf_records.sources.names import LabelNames, label_spelling, unique_ids
from tf_records.sources.plan import ReadPlan
from tf_records.user_files import open_text, parsing

Entry = dict[str, Any]

# Only the benchmark's own name brings its protocol of training on validation photos.
_BENCHMARKS_VAL = re.compile(r"(?<![a-z])val(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class _Part:
    file: CocoFile
    bags: list[Bag]
    categories: list[tuple[str, str]]
    """Each one's name and place, whether or not it is used."""

    @property
    def is_labelled(self) -> bool:
        return any(bag.targets[0] for bag in self.bags)


def read_coco(tree: FolderTree, files: list[CocoFile], plan: ReadPlan) -> Source:
    labels, measurer = LabelNames(), BoxMeasurer(first_pixel=0, open_photos=plan.wants_targets)
    parts = [_read_part(tree, file, labels, measurer) for file in files]
    labelled_splits = {part.file.split for part in parts if part.is_labelled}
    if not any(part.bags for part in parts) or (plan.wants_targets and not labelled_splits):
        raise InputError(
            f"{tree.root}: {listing(file.title for file in files)} hold no annotated image. "
            "Export the images with their boxes, as COCO instances."
        )
    bags, long_ids, notes, left_out = list[Bag](), [], [], []
    for part in parts:
        name, known = part.file.name, part.is_labelled
        if plan.wants_targets and not known:
            notes.append(f"{name}: left out, as it has no annotations.")
            reason = "its COCO file has no annotations"
            left_out += [LeftOut("photo", b.id, b.photos[0].origin, reason) for b in part.bags]
            continue
        split = part.file.split and detection_split(part.file.split, labelled_splits)
        if split == "train" and not _BENCHMARKS_VAL.search(name):
            split = part.file.split
        new, repeats = (part.bags, []) if split else _without_repeats(part, bags)
        left_out += repeats
        captioned = sum(bool(bag.captions) for bag in new)
        notes.append(
            f"{name}: {len(new):,} COCO images, {captioned:,} with captions; "
            f"split {split or 'not stated'}."
        )
        bags += [
            replace(bag, split=split, targets=bag.targets if known else (None,)) for bag in new
        ]
        long_ids += [f"{name}/{bag.id}" for bag in new]
    ids = unique_ids([bag.id for bag in bags], long_ids)
    categories = {name: where for part in parts for name, where in part.categories}
    if plan.wants_targets:
        left_out += [
            LeftOut("category name", name, where, "no annotation uses it")
            for name, where in categories.items()
            if name not in labels.classes
        ]
    classes = tuple(name for name in categories if name in labels.classes)
    return Source(
        name=tree.name,
        bags=[
            replace(bag, id=bag_id, photos=(replace(bag.photos[0], name=bag_id),))
            for bag, bag_id in zip(bags, ids, strict=True)
        ],
        schema=Schema((TargetSpec("", "several_labels", declared_classes=classes),), "miml"),
        notes=tuple(notes),
        warnings=measurer.warnings,
        left_out=(*left_out, *measurer.left_out, *_unused_files(tree, parts)),
    )


def _without_repeats(part: _Part, earlier: list[Bag]) -> tuple[list[Bag], list[LeftOut]]:
    """People keep the file of all images beside the files that they split it into."""
    by_photo = {bag.photos[0].content: bag for bag in earlier}
    new, repeats = [], []
    for bag in part.bags:
        [photo] = bag.photos
        first = by_photo.get(photo.content)
        if first is None:
            new.append(bag)
        elif first.targets in (bag.targets, (None,)):
            reason = "another COCO file has the same photo"
            repeats.append(LeftOut("repeated image", bag.id, photo.origin, reason))
        else:
            raise InputError(
                f"{photo.origin}: {bag.id!r} has other labels in {first.photos[0].origin}. Move "
                "one of the files away, or give the one that you mean as --source."
            )
    return new, repeats


def _unused_files(tree: FolderTree, parts: list[_Part]) -> list[LeftOut]:
    photos = {os.path.normpath(bag.photos[0].content) for part in parts for bag in part.bags}
    used = {file for file in tree.files if os.path.normpath(tree.path(file)) in photos}
    used.update(file for part in parts for file in (part.file.instances, part.file.captions))
    return tree.unused(used, lambda _: "in no COCO file that was read")


def _read_part(
    tree: FolderTree, file: CocoFile, labels: LabelNames, measurer: BoxMeasurer
) -> _Part:
    title, document = file.title, _read_json(Path(tree.path(file.instances)))
    images = _by_field(
        title, "images", _entries(title, document, "images", "id", "file_name"), "id"
    )
    _by_field(title, "images", list(images.values()), "file_name")
    listed = _entries(title, document, "categories", "id", "name")
    categories = {
        key: (label_spelling(str(category["name"])), f"{title}, category {key}")
        for key, category in _by_field(title, "categories", listed, "id").items()
    }
    classes: dict[str, str] = {}
    drawn: dict[str, list[PixelBox]] = defaultdict(list)
    annotations = _entries(title, document, "annotations", "image_id", "category_id", "bbox")
    for number, entry in enumerate(annotations, start=1):
        where = f"{title}, annotation {entry.get('id', f'number {number}')}"
        for field, known in (("image_id", images), ("category_id", categories)):
            if str(entry[field]) not in known:
                raise InputError(
                    f"{where}: {field} {entry[field]!r} is not listed in the file. "
                    "List it, or delete the annotation."
                )
        key = str(entry["category_id"])
        if key not in classes:
            classes[key] = labels.add(*categories[key])
        box = _pixel_corners(entry["bbox"], where)
        drawn[str(entry["image_id"])].append((classes[key], box, where))

    captions = _read_captions(Path(tree.path(file.captions)))
    names = [str(image["file_name"]) for image in images.values()]
    bags = []
    for key, name, path in zip(images, names, locate_photos(tree, file, names), strict=True):
        origin, image = f"{title}, image {key}", images[key]
        stated = image.get("width"), image.get("height")
        boxes, size = measurer.measure(drawn[key], *stated, path, f"{origin} ({name})")
        photo = Photo(ONLY_SUB_BAG, path, name, origin, boxes, annotated_size=size)
        present = tuple(sorted({label for label, _, _ in drawn[key]}))
        bags.append(Bag(name, targets=(present,), photos=(photo,), captions=tuple(captions[key])))
    return _Part(file, bags, list(categories.values()))


def _pixel_corners(bbox: Any, where: str) -> tuple[float, float, float, float]:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise InputError(f"{where}: bbox is {bbox!r}. Write it as [x, y, width, height].")
    x, y, width, height = pixel_numbers(bbox, ("x", "y", "width", "height"), where)
    return x, y, x + width, y + height


def _read_captions(path: Path) -> defaultdict[str, list[str]]:
    captions = defaultdict(list)
    if path.exists():
        for entry in _entries(path.name, _read_json(path), "annotations", "image_id", "caption"):
            if text := str(entry["caption"]).strip():
                captions[str(entry["image_id"])].append(text)
    return captions


def _read_json(path: Path) -> Any:
    remedy = "Mend it there, or export it again."
    with parsing(path, "JSON", remedy), open_text(path, limits.MAX_JSON_BYTES) as file:
        return json.load(file, object_hook=_without_outline)


def _without_outline(entry: Entry) -> Entry:
    entry.pop("segmentation", None)  # unused, and most of the memory that full COCO would take
    return entry


def _entries(title: str, document: Any, section: str, *fields: str) -> list[Entry]:
    entries = document.get(section) or [] if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise InputError(f"{title} has no list of {section!r}. Export it as COCO JSON.")
    for number, entry in enumerate(entries, start=1):
        for field in fields:
            if not isinstance(entry, dict) or entry.get(field) is None:
                raise InputError(
                    f"{title}: entry {number} of {section!r} has no {field!r}. "
                    "Add it, or delete the entry."
                )
    return entries


def _by_field(title: str, section: str, entries: list[Entry], field: str) -> dict[str, Entry]:
    indexed: dict[str, Entry] = {}
    for entry in entries:
        if indexed.setdefault(str(entry[field]), entry) is not entry:
            raise InputError(
                f"{title}: two {section} have the {field} {entry[field]!r}. Give each its own."
            )
    return indexed
