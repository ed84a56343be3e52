"""PASCAL VOC: an XML file for each photo, with splits from lists or from folders."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

from tf_records.bag import ONLY_SUB_BAG, Bag, LeftOut, Photo, Source, Split, labels_in
from tf_records.errors import InputError
from tf_records.schema import Schema, TargetSpec
from tf_records.sources.annotated.boxes import detection_split, pixel_numbers
from tf_records.sources.annotated.photo_sizes import BoxMeasurer, PixelBox
from tf_records.sources.annotated.voc_files import VocFiles, image_key
from tf_records.sources.annotated.voc_lists import ImageLists
from tf_records.sources.folders.folder_names import split_of_folders, splits_among
from tf_records.sources.folders.tree import FolderTree, Parts, stem
from tf_records.sources.names import LabelNames, unique_ids
from tf_records.sources.plan import ReadPlan
from tf_records.user_files import read_xml

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True, slots=True)
class _Image:
    key: str
    photo: Parts
    xml: Parts | None
    split: Split | None
    origin: str


def read_voc(tree: FolderTree, files: VocFiles, plan: ReadPlan) -> Source:
    lists = ImageLists(tree, {image_key(parts) for parts in (*files.photos, *files.orphans)})
    images, reasons = _choose_images(files, lists, plan)
    notes = [f"{files.name}: VOC annotations.", *lists.notes]

    sizes = Counter(image.split for image in images)
    annotated = Counter(image.split for image in images if image.xml or image.key in lists.marks)
    # A few stray annotation files do not make a test list labelled.
    labelled_splits = {split for split in sizes if annotated[split] > sizes[split] / 2}
    if plan.wants_targets and sizes["test"] and "test" not in labelled_splits:
        notes.append("The test split is left out, as most of its photos have no XML file.")
        unlabelled = [image.photo for image in images if image.split == "test"]
        reasons |= dict.fromkeys(unlabelled, "most of its split has no XML file")
        images = [image for image in images if image.split != "test"]
    # Only the benchmark's own name brings its protocol, and only val.txt itself is trained on.
    split = detection_split("validation", labelled_splits)
    val = {
        key
        for key, listed in lists.images.items()
        if listed.part.casefold() == "val" and not (listed.is_of_one_class and split == "train")
    }
    if val:
        notes.append(f"The val list: split {split}. Name it validation to make it that split.")
        images = [replace(image, split=split) if image.key in val else image for image in images]

    labels, measurer = LabelNames(), BoxMeasurer(first_pixel=1)
    bags = []
    for image, bag_id in zip(images, _ids(images, files), strict=True):
        photo = Photo(ONLY_SUB_BAG, tree.path(image.photo), image.photo[-1], image.origin)
        bag = Bag(bag_id, targets=(None,), photos=(photo,), split=image.split)
        if plan.wants_targets and image.xml:
            bag = _annotate(bag, tree, image.xml, labels, measurer)
        bags.append(bag)
    unused_marks: list[LeftOut] = []
    if plan.wants_targets and labels.classes:
        unused_marks = _marks_without_objects(bags, images, lists)
    elif plan.wants_targets and lists.marks:
        notes.append("No XML file has an object, so the labels are those of the classes' lists.")
        bags = _with_marks_as_labels(bags, images, lists, labels)
    if not bags or (plan.wants_targets and not labels.classes):
        raise InputError(
            f"{tree.root}: no listed image has an annotated object. Give each photo an XML file "
            "that is named like it, beside it or in Annotations; export the photos too."
        )
    warnings = measurer.warnings
    if plan.wants_targets and (unknown := [bag.id for bag in bags if bag.targets[0] is None]):
        warnings += (
            f"Photos with no XML file, kept without a label: {len(unknown):,}. The first is "
            f"{unknown[0]!r}.",
        )
    left_out = _unused_files(tree, files, images, lists, reasons)
    classes = tuple(sorted(labels.classes))
    return Source(
        name=files.name,
        bags=bags,
        schema=Schema((TargetSpec("", "several_labels", declared_classes=classes),), "miml"),
        notes=tuple(notes),
        warnings=warnings,
        left_out=(*left_out, *lists.left_out, *unused_marks, *measurer.left_out),
    )


def _choose_images(
    files: VocFiles, lists: ImageLists, plan: ReadPlan
) -> tuple[list[_Image], dict[Parts, str]]:
    """The images to read, and why each other photo is not."""
    reasons: dict[Parts, str] = {}
    photos: dict[str, Parts] = {}
    annotated_folders = {photo[:-1] for photo in files.annotations}
    for photo in sorted(files.photos, key=lambda photo: photo not in files.annotations):
        if plan.wants_targets and not files.is_devkit and photo[:-1] not in annotated_folders:
            reasons[photo] = "no photo in its folder has an XML file"
        elif photos.setdefault(image_key(photo), photo) != photo:
            reasons[photo] = "another photo has the same image id"
    orphans = {image_key(xml): xml for xml in files.orphans}
    images = []
    for key, listed in lists.images.items():
        # A listed photo that is missing goes on, to be rejected with its line.
        photo = photos.pop(key, ("JPEGImages", f"{key.rpartition('/')[2]}.jpg"))
        xml = files.annotations.get(photo) or orphans.get(key)
        images.append(_Image(key, photo, xml, listed.split, listed.where))
    top_splits = splits_among(photo[0] for photo in files.photos if len(photo) > 1)
    for key, photo in sorted(photos.items()):
        split = top_splits.get(photo[0]) or split_of_folders(photo[:-1])
        if lists.images and not split:
            reasons[photo] = "in no split's list"
        else:
            origin = "/".join(photo[:-1]) or files.name
            images.append(_Image(key, photo, files.annotations.get(photo), split, origin))
    return images, reasons


def _ids(images: list[_Image], files: VocFiles) -> list[str]:
    """VOC's image ids. Photos with their XML beside them keep the ids of any folder of photos."""
    is_beside = all(photo[:-1] == xml[:-1] for photo, xml in files.annotations.items())
    if is_beside and not files.is_devkit:
        names = [image.photo[-1] for image in images]
        return list(unique_ids(names, ["/".join(image.photo) for image in images]))
    return list(unique_ids([stem(image.photo) for image in images], [i.key for i in images]))


def _unused_files(
    tree: FolderTree,
    files: VocFiles,
    images: list[_Image],
    lists: ImageLists,
    reasons: dict[Parts, str],
) -> list[LeftOut]:
    spare_xml = dict.fromkeys(files.annotations.values(), "its photo is left out")
    spare_xml |= dict.fromkeys(files.orphans, "it has no photo")
    used = {*spare_xml, *lists.files, *(image.photo for image in images)}
    read_xml_files = {image.xml for image in images}
    return [
        *tree.unused(used, lambda photo: reasons.get(photo, "outside JPEGImages")),
        *(
            tree.left_out("XML file", xml, reason)
            for xml, reason in spare_xml.items()
            if xml not in read_xml_files
        ),
    ]


def _with_marks_as_labels(
    bags: list[Bag], images: list[_Image], lists: ImageLists, labels: LabelNames
) -> list[Bag]:
    """CVAT writes the tags of whole images only to the classes' lists."""
    tagged = []
    for bag, image in zip(bags, images, strict=True):
        names = sorted(labels.add(*mark) for mark in lists.marks.get(image.key, {}).items())
        if names:
            bag = replace(
                bag, targets=(tuple(names),), photos=(replace(bag.photos[0], boxes=None),)
            )
        tagged.append(bag)
    return tagged


def _marks_without_objects(
    bags: list[Bag], images: list[_Image], lists: ImageLists
) -> list[LeftOut]:
    return [
        LeftOut("label", label, where, "the image has no object of that class")
        for bag, image in zip(bags, images, strict=True)
        for label, where in lists.marks.get(image.key, {}).items()
        if label not in (*labels_in(bag.targets[0]), *bag.unsure_labels)
    ]


def _annotate(
    bag: Bag, tree: FolderTree, xml: Parts, labels: LabelNames, measurer: BoxMeasurer
) -> Bag:
    path = Path(tree.path(xml))
    annotation = read_xml(path)
    if annotation.tag != "annotation":
        raise InputError(
            f"{path}: the outer element is <{annotation.tag}>, where VOC has <annotation>. "
            "Export the annotations as PASCAL VOC."
        )
    name = "/".join(xml) if split_of_folders(xml[:-1]) else path.name
    sure: set[str] = set()
    difficult: set[str] = set()
    drawn: list[PixelBox] = []
    # Only direct children: a <part> has a name and a box too, and is not an object.
    for number, element in enumerate(annotation.findall("object"), start=1):
        where = f"{name}, object {number}"
        label = labels.add(element.findtext("name", ""), where)
        (difficult if _is_difficult(element, where) else sure).add(label)
        texts = [element.findtext(f"bndbox/{tag}") for tag in _CORNER_TAGS]
        drawn.append((label, pixel_numbers(texts, _CORNER_TAGS, where), where))
    [photo] = bag.photos
    width, height = annotation.findtext("size/width"), annotation.findtext("size/height")
    boxes, size = measurer.measure(drawn, width, height, str(photo.content), name)
    return replace(
        bag,
        targets=(tuple(sorted(sure)),),
        unsure_labels=tuple(sorted(difficult - sure)),
        photos=(replace(photo, boxes=boxes, annotated_size=size),),
    )


def _is_difficult(element: Element, where: str) -> bool:
    text = element.findtext("difficult", "").strip()
    if text.casefold() not in ("", "0", "1", "false", "true", "unspecified"):
        raise InputError(f"{where}: <difficult> is {text!r}. Write 0 or 1.")
    return text.casefold() in ("1", "true")
