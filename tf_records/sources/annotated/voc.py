"""Reads PASCAL VOC: an XML file for each photo, with splits from lists or from folders.

A devkit is VOC's standard layout, with a JPEGImages folder. A list is a text file of image ids,
such as train.txt. In a class's list, such as dent_train.txt, a mark on each line says whether the
image shows that class.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

from tf_records.bag import Bag, LeftOut, Source, Split
from tf_records.errors import InputError
from tf_records.sources.annotated.boxes import CORNER_NAMES, BoxMeasurer, parse_box
from tf_records.sources.annotated.detection import (
    detection_schema,
    has_known_labels,
    labels_of,
    single_photo_bag,
    split_for_validation_photos,
    with_objects,
)
from tf_records.sources.annotated.voc_files import VocFiles, image_id, image_key
from tf_records.sources.annotated.voc_lists import ImageLists
from tf_records.sources.folders.folder_names import split_of_folders, splits_among
from tf_records.sources.folders.tree import FolderTree, TreePath, stem
from tf_records.sources.names import LabelNames, unique_ids
from tf_records.sources.plan import ReadPlan
from tf_records.user_files import read_xml

_DIFFICULT_WORDS = ("1", "true")
_NOT_DIFFICULT_WORDS = ("", "0", "false", "unspecified")


def read_voc(tree: FolderTree, files: VocFiles, plan: ReadPlan) -> Source:
    """Reads each photo as a case. Its labels are the classes of the objects in its XML file."""
    return _VocReader(tree, files, wants_labels=plan.wants_targets).read()


@dataclass(frozen=True, slots=True)
class _Image:
    """A photo that will be a case, before its XML file is read."""

    key: str
    """Its `image_key`, by which the lists know it."""
    photo: TreePath
    xml: TreePath | None
    split: Split | None
    origin: str


class _VocReader:
    """Reads one VOC data set, and gathers the notes and what is left out on the way."""

    def __init__(self, tree: FolderTree, files: VocFiles, *, wants_labels: bool) -> None:
        self._tree = tree
        self._files = files
        self._wants_labels = wants_labels
        self._lists = ImageLists(tree, {image_key(file) for file in files.photos + files.orphans})
        self._label_names = LabelNames()
        self._measurer = BoxMeasurer(first_pixel=1)
        self._notes = [f"{files.name}: VOC annotations.", *self._lists.notes]
        self._reason_by_skipped_photo: dict[TreePath, str] = {}

    def read(self) -> Source:
        """Chooses the images and their splits, and then reads their labels if those are wanted."""
        images = self._list_images()
        labelled_splits = self._find_labelled_splits(images)
        if self._wants_labels and "test" not in labelled_splits:
            images = self._drop_test_images(images)
        images = self._move_val_list(images, split_for_validation_photos(labelled_splits))

        ids = self._choose_ids(images)
        bags = [self._read_image(image, bag_id) for image, bag_id in zip(images, ids, strict=True)]
        unused_marks = []
        # The classes so far are those of the XML files' objects. Marks give the labels only if
        # there is no object at all.
        if self._wants_labels and self._label_names.classes:
            unused_marks = self._list_marks_without_objects(bags, images)
        elif self._wants_labels and self._lists.marked_labels:
            bags = self._label_by_marks(bags, images)
        if not bags or (self._wants_labels and not self._label_names.classes):
            raise InputError(
                f"{self._tree.root}: no listed image has an annotated object. Give each photo an "
                "XML file that is named like it, beside it or in Annotations; export the photos "
                "too."
            )

        return Source(
            name=self._files.name,
            bags=bags,
            schema=detection_schema(sorted(self._label_names.classes)),
            notes=tuple(self._notes),
            warnings=(*self._measurer.warnings, *self._warn_of_unlabelled(bags)),
            left_out=(
                *self._list_unused_files(images),
                *self._lists.left_out,
                *unused_marks,
                *self._measurer.left_out,
            ),
        )

    def _list_images(self) -> list[_Image]:
        """Returns the images in the splits' lists, and then any others that are to be read.

        Where there are such lists, a photo that is in none is read only from a split's folder.
        """
        files = self._files
        placements = self._lists.placements
        photo_by_key = self._choose_photos()
        orphan_by_key = {image_key(xml): xml for xml in files.orphans}
        images = []
        for key, placement in placements.items():
            # A listed photo that is missing gets the usual path, so that it is later rejected with
            # the list's line as its origin.
            photo = photo_by_key.get(key, ("JPEGImages", f"{image_id(key)}.jpg"))
            xml = files.xml_by_photo.get(photo) or orphan_by_key.get(key)
            images.append(_Image(key, photo, xml, placement.split, placement.where))

        top_level_splits = splits_among(photo[0] for photo in files.photos if len(photo) > 1)
        for key in sorted(photo_by_key.keys() - placements.keys()):
            photo = photo_by_key[key]
            split = top_level_splits.get(photo[0]) or split_of_folders(photo[:-1])
            if placements and not split:
                self._reason_by_skipped_photo[photo] = "in no split's list"
            else:
                origin = "/".join(photo[:-1]) or files.name
                images.append(_Image(key, photo, files.xml_by_photo.get(photo), split, origin))
        return images

    def _choose_photos(self) -> dict[str, TreePath]:
        """Returns one photo for each image key, preferring one that has an XML file.

        Outside a devkit, training skips the folders in which no photo is annotated.
        """
        files = self._files
        annotated_folders = {photo[:-1] for photo in files.xml_by_photo}
        needs_annotated_folder = self._wants_labels and not files.is_devkit
        photo_by_key: dict[str, TreePath] = {}
        for photo in sorted(files.photos, key=lambda photo: photo not in files.xml_by_photo):
            key = image_key(photo)
            if needs_annotated_folder and photo[:-1] not in annotated_folders:
                self._reason_by_skipped_photo[photo] = "no photo in its folder has an XML file"
            elif key in photo_by_key:
                self._reason_by_skipped_photo[photo] = "another photo has the same image id"
            else:
                photo_by_key[key] = photo
        return photo_by_key

    def _find_labelled_splits(self, images: list[_Image]) -> set[Split | None]:
        """Returns the splits in which most images are annotated. A few stray files don't count."""
        image_counts = Counter(image.split for image in images)
        annotated_counts = Counter(
            image.split for image in images if image.xml or image.key in self._lists.marked_labels
        )
        return {
            split for split, count in image_counts.items() if annotated_counts[split] > count / 2
        }

    def _drop_test_images(self, images: list[_Image]) -> list[_Image]:
        """Returns the images outside the test split, for when that split has too few labels to use.

        Each image that is dropped is recorded as left out.
        """
        test_images = [image for image in images if image.split == "test"]
        if test_images:
            self._notes.append(
                "The test split is left out, as most of its photos have no XML file."
            )
        for image in test_images:
            self._reason_by_skipped_photo[image.photo] = "most of its split has no XML file"
        return [image for image in images if image.split != "test"]

    def _move_val_list(self, images: list[_Image], split: Split) -> list[_Image]:
        """Returns the images with those of the list called `val` moved into `split`.

        The benchmark trains or tests on that list, so `split` is "train" or "test". A list with
        another name, such as validation.txt, is not moved. Nor is an image moved into training if
        only a class's list, such as dent_val.txt, placed it.
        """
        moved_keys = set()
        for key, placement in self._lists.placements.items():
            must_stay_held_out = placement.is_from_class_list and split == "train"
            if placement.part_name.casefold() == "val" and not must_stay_held_out:
                moved_keys.add(key)
        if not moved_keys:
            return images
        self._notes.append(
            f"The val list: split {split}. Name it validation to make it that split."
        )
        return [
            replace(image, split=split) if image.key in moved_keys else image for image in images
        ]

    def _choose_ids(self, images: list[_Image]) -> Sequence[str]:
        """Returns the cases' ids: VOC's image ids, which are file names without the extension.

        But outside a devkit, photos that have their XML files beside them keep the extension, as in
        any folder of photos. If two cases would share an id, all ids include their folders.
        """
        files = self._files
        has_xml_beside = all(photo[:-1] == xml[:-1] for photo, xml in files.xml_by_photo.items())
        if has_xml_beside and not files.is_devkit:
            short_ids = [image.photo[-1] for image in images]
            long_ids = ["/".join(image.photo) for image in images]
        else:
            short_ids = [stem(image.photo) for image in images]
            long_ids = [image.key for image in images]
        return unique_ids(short_ids, long_ids)

    def _read_image(self, image: _Image, bag_id: str) -> Bag:
        """Returns an image's case, with the objects of its XML file if labels are wanted."""
        photo_path = self._tree.path(image.photo)
        bag = single_photo_bag(
            bag_id, photo_path, name=image.photo[-1], origin=image.origin, split=image.split
        )
        if not self._wants_labels or image.xml is None:
            return bag

        annotation = _read_annotation(Path(self._tree.path(image.xml)))
        # Each split's folder may have a file of this name.
        title = "/".join(image.xml) if split_of_folders(image.xml[:-1]) else image.xml[-1]
        labels = []
        difficult_labels = []
        boxes = []
        # Only direct children: a <part> has a name and a box too, and is not an object.
        for number, element in enumerate(annotation.findall("object"), start=1):
            where = f"{title}, object {number}"
            label = self._label_names.add(element.findtext("name", ""), where)
            if _is_difficult(element, where):
                difficult_labels.append(label)
            else:
                labels.append(label)
            corners = [element.findtext(f"bndbox/{name}") for name in CORNER_NAMES]
            boxes.append(parse_box(corners, label, where))
        measured = self._measurer.measure(
            boxes,
            photo_path,
            width=annotation.findtext("size/width"),
            height=annotation.findtext("size/height"),
            where=title,
        )
        return with_objects(
            bag,
            labels,
            measured.boxes,
            difficult_labels=difficult_labels,
            annotated_size=measured.size,
        )

    def _label_by_marks(self, bags: list[Bag], images: list[_Image]) -> list[Bag]:
        """Returns the cases labelled by the classes' lists, for a set without a single object.

        CVAT writes the tags of whole images only to those lists.
        """
        self._notes.append(
            "No XML file has an object, so the labels are those of the classes' lists."
        )
        labelled_bags = []
        for bag, image in zip(bags, images, strict=True):
            marks = self._lists.marked_labels.get(image.key, {})
            labels = sorted(self._label_names.add(label, where) for label, where in marks.items())
            if labels:
                photo_without_boxes = replace(bag.photos[0], boxes=None)
                bag = replace(bag, targets=(tuple(labels),), photos=(photo_without_boxes,))
            labelled_bags.append(bag)
        return labelled_bags

    def _list_marks_without_objects(self, bags: list[Bag], images: list[_Image]) -> list[LeftOut]:
        """Returns a notice for each class that a list marks on an image whose XML file lacks it."""
        reason = "the image has no object of that class"
        unused = []
        for bag, image in zip(bags, images, strict=True):
            for label, where in self._lists.marked_labels.get(image.key, {}).items():
                if label not in labels_of(bag) and label not in bag.unsure_labels:
                    unused.append(LeftOut("label", label, where, reason))
        return unused

    def _warn_of_unlabelled(self, bags: list[Bag]) -> list[str]:
        """Returns a warning if labels are wanted, and some cases' are unknown."""
        unlabelled_ids = [bag.id for bag in bags if not has_known_labels(bag)]
        if not self._wants_labels or not unlabelled_ids:
            return []
        return [
            f"Photos with no XML file, kept without a label: {len(unlabelled_ids):,}. The first is "
            f"{unlabelled_ids[0]!r}."
        ]

    def _list_unused_files(self, images: list[_Image]) -> list[LeftOut]:
        """Returns a notice for each file that none of the `images` uses, with XML files last."""
        files = self._files
        reason_by_xml = dict.fromkeys(files.xml_by_photo.values(), "its photo is left out")
        reason_by_xml |= dict.fromkeys(files.orphans, "it has no photo")
        photo_reasons = self._reason_by_skipped_photo
        unused = self._tree.list_unused(
            used={*reason_by_xml, *self._lists.files, *(image.photo for image in images)},
            reason_for_photo=lambda photo: photo_reasons.get(photo, "outside JPEGImages"),
        )
        used_xml = {image.xml for image in images}
        for xml, reason in reason_by_xml.items():
            if xml not in used_xml:
                unused.append(self._tree.left_out("XML file", xml, reason))
        return unused


def _read_annotation(path: Path) -> Element:
    """Returns the <annotation> element of an XML file, or refuses a file of another format."""
    annotation = read_xml(path)
    if annotation.tag != "annotation":
        raise InputError(
            f"{path}: the outer element is <{annotation.tag}>, where VOC has <annotation>. "
            "Export the annotations as PASCAL VOC."
        )
    return annotation


def _is_difficult(element: Element, where: str) -> bool:
    """Whether an <object> is marked as difficult. Refuses a mark that means neither yes nor no."""
    text = element.findtext("difficult", "").strip()
    if text.casefold() not in _DIFFICULT_WORDS + _NOT_DIFFICULT_WORDS:
        raise InputError(f"{where}: <difficult> is {text!r}. Write 0 or 1.")
    return text.casefold() in _DIFFICULT_WORDS
