"""Reads TensorFlow Datasets: any set of classified images, and voc, coco and coco_captions.

Here a "part" is what TensorFlow Datasets calls a split, such as `restval`. It maps to one of ours.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from typing import Any

os.environ.setdefault("NO_GCE_CHECK", "true")  # or TensorFlow looks for a cloud metadata server

import tensorflow_datasets as tfds

from tf_records.bag import Bag, Box, LazyBags, LeftOut, Source, Split
from tf_records.errors import InputError, listing
from tf_records.schema import Schema, TargetSpec
from tf_records.sources.annotated.boxes import clip_to_photo
from tf_records.sources.annotated.detection import (
    detection_schema,
    labels_of,
    single_photo_bag,
    split_for_validation_photos,
    with_objects,
    with_unknown_labels,
)
from tf_records.sources.names import SPLIT_SPELLINGS
from tf_records.sources.plan import ReadPlan
from tf_records.user_files import parsing

Example = dict[str, Any]
"""One example's features as NumPy values, by name."""

_SPLIT_BY_PART: dict[str, Split] = {**SPLIT_SPELLINGS, "restval": "train"}
_EXAMPLES_SEARCHED_FOR_LABELS = 100


def read_tfds(name: str, plan: ReadPlan) -> Source:
    """Reads each example of a set as a case, lazily. A set that is not prepared is downloaded."""
    data_set = _DataSet(name)
    labelled_parts = [part for part in data_set.parts if data_set.has_labels(part)]
    wanted_parts = data_set.parts
    if plan.wants_targets:
        if not labelled_parts:
            raise InputError(
                f"{data_set.title} has no labelled split. Choose a set that has labels."
            )
        # Beside the usual splits, others (`extra`, `sample`) may repeat their photos.
        usual_parts = [part for part in labelled_parts if part in _SPLIT_BY_PART]
        wanted_parts = usual_parts or labelled_parts
    split_by_part = {part: data_set.split_of(part, labelled_parts) for part in wanted_parts}

    def read_bags() -> Iterator[Bag]:
        for part, split in split_by_part.items():
            for bag in data_set.read_part(part, split):
                yield bag if part in labelled_parts else with_unknown_labels(bag)

    notes = []
    left_out = []
    for part in data_set.parts:
        if part in wanted_parts:
            notes.append(f"{part}: split {split_by_part[part] or 'not stated'}.")
            continue
        notes.append(f"{part}: left out.")
        if part in labelled_parts:
            reason = "it is none of the usual splits, and may repeat their photos"
        else:
            reason = "it has no labels"
        left_out.append(LeftOut("split", part, data_set.title, reason))
    return Source(
        name=data_set.title,
        bags=LazyBags(read_bags, sum(map(data_set.count_examples, wanted_parts))),
        schema=data_set.schema(),
        notes=tuple(notes),
        left_out=tuple(left_out),
    )


class _DataSet:
    """A prepared set of images, which have either a class each or labelled boxes.

    Attributes:
        title: What messages call it.
        parts: The names of its parts, those for training first.
    """

    def __init__(self, name: str) -> None:
        """Opens the set, after downloading it if need be. `_class_key` is None if it has boxes."""
        self.title = f"tfds:{name}"
        with self._explaining_errors():
            self._builder = _find_builder(name)
            # Before the download, so that a set of text is refused at once.
            self._image_key, self._class_key = _find_feature_keys(self._builder.info, self.title)
            if not self._builder.is_prepared():
                download = tfds.download.DownloadConfig(try_download_gcs=False)
                self._builder.download_and_prepare(download_config=download)
        info = self._builder.info
        self.parts = sorted(info.splits, key=lambda part: _SPLIT_BY_PART.get(part) != "train")
        if self._class_key:
            self._class_names = info.features[self._class_key].names
        else:
            self._class_names = info.features["objects"]["label"].names

    def schema(self) -> Schema:
        """Returns the schema of one label a case, or for boxes, of several."""
        classes = tuple(dict.fromkeys(self._class_names))
        if self._class_key:
            return Schema((TargetSpec("", "one_label", declared_classes=classes),), "nested")
        return detection_schema(classes)

    def count_examples(self, part: str) -> int:
        return self._builder.info.splits[part].num_examples

    def has_labels(self, part: str) -> bool:
        """Whether any of a part's first examples has a label. Test parts often withhold them."""
        if not self.count_examples(part):
            return False
        first_bags = islice(self.read_part(part), _EXAMPLES_SEARCHED_FOR_LABELS)
        return any(labels_of(bag) for bag in first_bags)

    def split_of(self, part: str, labelled_parts: list[str]) -> Split | None:
        """Returns the split for a part's cases: the one that its name means, if any.

        But in a set with boxes, the validation part is trained or tested on, as in the benchmarks.
        """
        split = _SPLIT_BY_PART.get(part)
        if split == "validation" and not self._class_key:
            labelled_splits = [_SPLIT_BY_PART.get(labelled) for labelled in labelled_parts]
            return split_for_validation_photos(labelled_splits)
        return split

    def read_part(self, part: str, split: Split | None = None) -> Iterator[Bag]:
        """Yields a case in `split` for each example of a part, with its photo still encoded."""
        with self._explaining_errors():
            examples = self._builder.as_dataset(
                split=part,
                decoders={self._image_key: tfds.decode.SkipDecoding()},
                read_config=tfds.ReadConfig(try_autocache=False),
            )
            for index, example in enumerate(examples.as_numpy_iterator()):
                bag_id = f"{part}/{index}"
                bag = single_photo_bag(
                    bag_id,
                    example[self._image_key],
                    name=example.get("image/filename", b"").decode() or bag_id,
                    origin=f"{self.title}, {bag_id}",
                    split=split,
                )
                if self._class_key:
                    yield self._add_class(bag, example[self._class_key])
                else:
                    yield self._add_objects(bag, example)

    def _add_class(self, bag: Bag, class_number: int) -> Bag:
        """Returns the case with its label. A negative number means that the label is withheld."""
        if class_number < 0:
            return bag
        labels = (self._class_names[class_number],)
        return replace(bag, targets=(labels,))

    def _add_objects(self, bag: Bag, example: Example) -> Bag:
        """Returns the case with the labels and boxes of the example's objects, and any captions."""
        objects = example["objects"]
        object_labels = [self._class_names[number] for number in objects["label"]]
        difficult_marks = objects.get("is_difficult", [False] * len(object_labels))
        labels = []
        difficult_labels = []
        boxes = []
        for label, is_difficult, bbox in zip(
            object_labels, difficult_marks, objects["bbox"].tolist(), strict=True
        ):
            if is_difficult:
                difficult_labels.append(label)
            else:
                labels.append(label)
            # The user can't mend these files, so an inverted box is dropped like one with no area.
            if corners := clip_to_photo(*bbox):
                boxes.append(Box(label, corners))
        bag = with_objects(bag, labels, boxes, difficult_labels=difficult_labels)

        if "captions" not in example:
            return bag
        captions = [text.decode().strip() for text in example["captions"]["text"]]
        return replace(bag, captions=tuple(caption for caption in captions if caption))

    def _explaining_errors(self) -> AbstractContextManager[None]:
        """Returns a context in which any error of the library becomes an InputError."""
        remedy = (
            "Check its name in the catalogue, and that it can be downloaded or is in TFDS_DATA_DIR."
        )
        return parsing(self.title, "a TensorFlow data set", remedy)


def _find_builder(name: str) -> Any:
    """Returns the DatasetBuilder of a set in the catalogue or in TFDS_DATA_DIR."""
    visibility = tfds.core.visibility
    # With community sets available, a mistyped name is looked up in a cloud bucket.
    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        try:
            # tfds itself reads the variable only once, as it is imported.
            return tfds.builder(name, try_gcs=False, data_dir=os.environ.get("TFDS_DATA_DIR"))
        except tfds.core.DatasetNotFoundError as error:
            raise InputError(
                f"tfds:{name}: TensorFlow Datasets has no such set, and none is prepared in "
                "TFDS_DATA_DIR. Take a name from its catalogue, such as tfds:voc/2007."
            ) from error


def _find_feature_keys(info: Any, title: str) -> tuple[str, str | None]:
    """Returns the names of the features that hold the photo and its class, from a DatasetInfo.

    The second is None where boxes give the labels. A set with neither is refused.
    """
    features = dict(info.features) if isinstance(info.features, tfds.features.FeaturesDict) else {}

    def find_key(feature_type: type, usual_key: str) -> str | None:
        """Returns the name of a feature of this type, or None if there is no clear choice.

        It prefers one that the set marks for supervised learning, then `usual_key`.
        """
        keys = [key for key, feature in features.items() if isinstance(feature, feature_type)]
        for preferred_key in (*(info.supervised_keys or ()), usual_key):
            if preferred_key in keys:
                return preferred_key
        return keys[0] if len(keys) == 1 else None

    image_key = find_key(tfds.features.Image, "image")
    class_key = find_key(tfds.features.ClassLabel, "label")
    # `objects` is a Sequence, whose `feature` describes each of its items.
    one_object = getattr(features.get("objects"), "feature", None)
    has_boxes = isinstance(one_object, tfds.features.FeaturesDict) and all(
        key in one_object for key in ("label", "bbox")
    )
    if not image_key or not (class_key or has_boxes):
        raise InputError(
            f"{title} has the features {listing(features)}. Choose a set with an image and "
            "either a class label or labelled boxes, such as tfds:cifar10 or tfds:voc/2007."
        )
    return image_key, class_key
