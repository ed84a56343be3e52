"""TensorFlow Datasets: any set of classified images, and voc, coco and coco_captions."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

os.environ.setdefault("NO_GCE_CHECK", "true")  # or TensorFlow looks for a cloud metadata server

import tensorflow_datasets as tfds

from tf_records.bag import ONLY_SUB_BAG, Bag, Box, LazyBags, LeftOut, Photo, Source, Split
from tf_records.errors import InputError, listing
from tf_records.schema import Schema, TargetSpec
from tf_records.sources.annotated.boxes import clip_to_photo, detection_split
from tf_records.sources.names import SPLIT_SPELLINGS
from tf_records.sources.plan import ReadPlan
from tf_records.user_files import parsing

Example = dict[str, Any]
_SPLITS: dict[str, Split] = {**SPLIT_SPELLINGS, "restval": "train"}
_EXAMPLES_SEARCHED_FOR_LABELS = 100
_UNUSUAL = "it is none of the usual splits, and may repeat their photos"


def read_tfds(name: str, plan: ReadPlan) -> Source:
    title = f"tfds:{name}"
    explained = partial(
        parsing,
        title,
        "a TensorFlow data set",
        "Check its name in the catalogue, and that it can be downloaded or is in TFDS_DATA_DIR.",
    )
    with explained():
        builder = _builder(name)
        # Before the download, so that a set of text is refused at once.
        image_key, label_key = _feature_keys(builder.info, title)
        if not builder.is_prepared():
            download = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=download)
    features = builder.info.features
    classes = (features[label_key] if label_key else features["objects"]["label"]).names
    annotate: Callable[[Bag, Example], Bag] = (
        partial(_with_class, classes, label_key) if label_key else partial(_with_objects, classes)
    )

    def part_bags(part: str) -> Iterator[Bag]:
        with explained():
            examples = builder.as_dataset(
                split=part,
                decoders={image_key: tfds.decode.SkipDecoding()},
                read_config=tfds.ReadConfig(try_autocache=False),
            )
            for index, example in enumerate(examples.as_numpy_iterator()):
                bag_id = f"{part}/{index}"
                file_name = example.get("image/filename", b"").decode() or bag_id
                photo = Photo(ONLY_SUB_BAG, example[image_key], file_name, f"{title}, {bag_id}")
                yield annotate(Bag(bag_id, targets=(None,), photos=(photo,)), example)

    parts = sorted(builder.info.splits, key=lambda part: _SPLITS.get(part) != "train")
    labelled = [
        part
        for part in parts
        if builder.info.splits[part].num_examples
        and any(bag.targets[0] for bag in islice(part_bags(part), _EXAMPLES_SEARCHED_FOR_LABELS))
    ]
    if plan.wants_targets and not labelled:
        raise InputError(f"{title} has no labelled split. Choose a set that has labels.")
    # Beside the usual splits, others (`extra`, `sample`) may repeat their photos.
    wanted = (
        ([part for part in labelled if part in _SPLITS] or labelled)
        if plan.wants_targets
        else parts
    )
    splits = {part: _SPLITS.get(part) for part in wanted}
    if not label_key:
        labelled_splits = [_SPLITS.get(part) for part in labelled]
        splits = {
            part: split and detection_split(split, labelled_splits)
            for part, split in splits.items()
        }

    def bags() -> Iterator[Bag]:
        for part, split in splits.items():
            for bag in part_bags(part):
                yield replace(
                    bag, split=split, targets=bag.targets if part in labelled else (None,)
                )

    task = "one_label" if label_key else "several_labels"
    target = TargetSpec("", task, declared_classes=tuple(dict.fromkeys(classes)))
    return Source(
        name=title,
        bags=LazyBags(bags, sum(builder.info.splits[part].num_examples for part in splits)),
        schema=Schema((target,), "nested" if label_key else "miml"),
        notes=tuple(
            f"{part}: split {splits[part] or 'not stated'}."
            if part in splits
            else f"{part}: left out."
            for part in parts
        ),
        left_out=tuple(
            LeftOut("split", part, title, _UNUSUAL if part in labelled else "it has no labels")
            for part in parts
            if part not in splits
        ),
    )


def _builder(name: str) -> Any:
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


def _feature_keys(info: Any, title: str) -> tuple[str, str | None]:
    """The features that hold the photo and its class; no class where boxes give the labels."""
    features = dict(info.features) if isinstance(info.features, tfds.features.FeaturesDict) else {}

    def key_of(kind: type, usual: str) -> str | None:
        keys = [key for key, feature in features.items() if isinstance(feature, kind)]
        preferred = [key for key in (*(info.supervised_keys or ()), usual) if key in keys]
        return preferred[0] if preferred else keys[0] if len(keys) == 1 else None

    image_key = key_of(tfds.features.Image, "image")
    label_key = key_of(tfds.features.ClassLabel, "label")
    objects = getattr(features.get("objects"), "feature", None)
    has_boxes = isinstance(objects, tfds.features.FeaturesDict) and {"label", "bbox"} <= {*objects}
    if not image_key or not (label_key or has_boxes):
        raise InputError(
            f"{title} has the features {listing(features)}. Choose a set with an image and "
            "either a class label or labelled boxes, such as tfds:cifar10 or tfds:voc/2007."
        )
    return image_key, label_key


def _with_class(classes: list[str], label_key: str, bag: Bag, example: Example) -> Bag:
    number = example[label_key]
    return replace(bag, targets=((classes[number],),)) if number >= 0 else bag


def _with_objects(classes: list[str], bag: Bag, example: Example) -> Bag:
    objects = example["objects"]
    labels = [classes[number] for number in objects["label"]]
    difficult = objects.get("is_difficult", [False] * len(labels))
    sure = {label for label, is_hard in zip(labels, difficult, strict=True) if not is_hard}
    # The user can't mend these files, so an inverted box is left out like one with no area.
    boxes = [
        Box(label, corners)
        for label, box in zip(labels, objects["bbox"].tolist(), strict=True)
        if (corners := clip_to_photo(*box))
    ]
    texts = example["captions"]["text"] if "captions" in example else ()
    return replace(
        bag,
        targets=(tuple(sorted(sure)),),
        unsure_labels=tuple(sorted(set(labels) - sure)),
        photos=(replace(bag.photos[0], boxes=tuple(boxes)),),
        captions=tuple(filter(None, (text.decode().strip() for text in texts))),
    )
