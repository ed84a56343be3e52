"""What VOC, COCO and TensorFlow Datasets share: a case is one photo, labelled by its objects."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from tf_records.bag import ANNOTATED_TARGET, ONLY_SUB_BAG, Bag, Box, Photo, Split, labels_in
from tf_records.schema import Schema, TargetSpec
from tf_records.sources.annotated.boxes import Size


def detection_schema(classes: Iterable[str]) -> Schema:
    """Returns the schema of photos that may each show any number of the `classes`."""
    target = TargetSpec("", "several_labels", declared_classes=tuple(classes))
    return Schema((target,), "miml")


def single_photo_bag(
    bag_id: str, content: str | bytes, *, name: str, origin: str, split: Split | None = None
) -> Bag:
    """Returns a case of one photo, whose labels are unknown so far."""
    photo = Photo(ONLY_SUB_BAG, content, name, origin)
    return Bag(bag_id, targets=(None,), photos=(photo,), split=split)


def with_objects(
    bag: Bag,
    labels: Iterable[str],
    boxes: Iterable[Box],
    *,
    difficult_labels: Iterable[str] = (),
    annotated_size: Size | None = None,
) -> Bag:
    """Returns a case of one photo with the labels and the boxes of its annotated objects.

    Args:
        bag: The case, from `single_photo_bag`.
        labels: The classes of its objects, other than the difficult ones.
        boxes: The objects' boxes. An object whose box was left out still gives its label.
        difficult_labels: The classes of the objects that are marked as difficult. A class with
            no other object counts neither for nor against the case.
        annotated_size: The size of the photo that the boxes were drawn on, if it is known.
    """
    [photo] = bag.photos
    sure_labels = set(labels)
    return replace(
        bag,
        targets=(tuple(sorted(sure_labels)),),
        unsure_labels=tuple(sorted(set(difficult_labels) - sure_labels)),
        photos=(replace(photo, boxes=tuple(boxes), annotated_size=annotated_size),),
    )


def with_unknown_labels(bag: Bag) -> Bag:
    return replace(bag, targets=(None,))


def has_known_labels(bag: Bag) -> bool:
    """Whether the case was annotated, even if as showing nothing."""
    return bag.targets[ANNOTATED_TARGET] is not None


def labels_of(bag: Bag) -> tuple[str, ...]:
    """Returns the case's labels for the annotated target; none if they are unknown."""
    return labels_in(bag.targets[ANNOTATED_TARGET])


def split_for_validation_photos(labelled_splits: Collection[Split | None]) -> Split:
    """Returns the split that the detection benchmarks use their validation photos in.

    They train on them if the test photos have labels. If those are withheld, they test on them.
    """
    return "train" if "test" in labelled_splits else "test"
