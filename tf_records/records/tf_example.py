"""A bag as a tf.train.Example, and back.

The example holds a case's id, instances and captions, and the labels of the annotated target. All
else is in the index. Its bytes are part of the records' fingerprint, so they must not change.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tf_records.bag import ANNOTATED_TARGET, Bag, Box, Photo, Vectors, labels_in
from tf_records.records.example_message import Example

# A file name that is not UTF-8 reaches Python with lone surrogates in it.
_KEEP_SURROGATES = "surrogatepass"
# The box count of a photo that nobody annotated. 0 means that it was annotated, and shows nothing.
_NOT_ANNOTATED = -1

_Feature = dict[str, dict[str, list[Any]]]
"""A tf.train.Feature as the keyword arguments that make one."""


def serialise(bag: Bag) -> bytes:
    """Returns the example's bytes. The bag's photos must hold their encoded bytes, not paths.

    A list named photo/... has an item a photo. Boxes and proposals are those of all photos in turn.
    """
    photos = bag.photos
    annotated = bag.targets[ANNOTATED_TARGET]
    boxes = [box for photo in photos for box in photo.boxes or ()]
    proposals = [photo.proposals for photo in photos if photo.proposals is not None]
    features = {
        "id": _texts([bag.id]),
        "labels": _texts(labels_in(annotated)),
        "labelled": _integers([isinstance(annotated, tuple)]),
        "captions": _texts(bag.captions),
        "photo/encoded": _blobs(p.content for p in photos if isinstance(p.content, bytes)),
        "photo/sub_bag": _texts(photo.sub_bag for photo in photos),
        "photo/name": _texts(photo.name for photo in photos),
        "photo/box_count": _integers(
            _NOT_ANNOTATED if photo.boxes is None else len(photo.boxes) for photo in photos
        ),
        "photo/proposal_count": _integers(
            0 if photo.proposals is None else len(photo.proposals) for photo in photos
        ),
        "box/label": _texts(box.label for box in boxes),
        "box/corners": _floats(value for box in boxes for value in box.corners),
        "proposal/corners": _floats(value for array in proposals for value in array.flat),
        "vectors/sub_bag": _texts(part.sub_bag for part in bag.vectors),
        "vectors/count": _integers(len(part.values) for part in bag.vectors),
        "vectors/float32": _blobs(part.values.astype("<f4").tobytes() for part in bag.vectors),
    }
    example = Example(features={"feature": features})
    return example.SerializeToString(deterministic=True)


def parse(record: bytes) -> Bag:
    """Returns the bag that `serialise` stored, whose one target is the annotated one."""
    features = Example.FromString(record).features.feature
    is_labelled = features["labelled"].int64_list.value[0]
    labels = _read_texts(features["labels"]) if is_labelled else None
    return Bag(
        id=_read_texts(features["id"])[0],
        targets=(labels,),
        photos=_read_photos(features),
        vectors=_read_vectors(features),
        captions=_read_texts(features["captions"]),
    )


def parse_photos(record: bytes) -> Sequence[bytes]:
    """Returns only the encoded photos, which is several times as fast as `parse`."""
    return Example.FromString(record).features.feature["photo/encoded"].bytes_list.value


def _read_photos(features: Any) -> tuple[Photo, ...]:
    """Returns the photos, each with its share of the example's boxes and proposals."""
    box_labels = _read_texts(features["box/label"])
    box_corners = _read_corners(features["box/corners"]).tolist()
    boxes_left = [
        Box(label, tuple(corners)) for label, corners in zip(box_labels, box_corners, strict=True)
    ]
    proposals_left = _read_corners(features["proposal/corners"])
    photos = []
    for encoded, sub_bag, name, box_count, proposal_count in zip(
        features["photo/encoded"].bytes_list.value,
        _read_texts(features["photo/sub_bag"]),
        _read_texts(features["photo/name"]),
        features["photo/box_count"].int64_list.value,
        features["photo/proposal_count"].int64_list.value,
        strict=True,
    ):
        boxes = None
        if box_count != _NOT_ANNOTATED:
            boxes = tuple(boxes_left[:box_count])
            boxes_left = boxes_left[box_count:]
        proposals = None
        if proposal_count:
            proposals = proposals_left[:proposal_count]
            proposals_left = proposals_left[proposal_count:]
        photos.append(Photo(sub_bag, encoded, name, origin=name, boxes=boxes, proposals=proposals))
    return tuple(photos)


def _read_vectors(features: Any) -> tuple[Vectors, ...]:
    """Returns the vectors of each sub-bag."""
    parts = zip(
        _read_texts(features["vectors/sub_bag"]),
        features["vectors/count"].int64_list.value,
        features["vectors/float32"].bytes_list.value,
        strict=True,
    )
    return tuple(
        Vectors(sub_bag, np.frombuffer(values, "<f4").reshape(count, -1))
        for sub_bag, count, values in parts
    )


def _read_texts(feature: Any) -> tuple[str, ...]:
    return tuple(value.decode(errors=_KEEP_SURROGATES) for value in feature.bytes_list.value)


def _read_corners(feature: Any) -> np.ndarray:
    return np.array(feature.float_list.value, np.float32).reshape(-1, 4)


def _blobs(values: Iterable[bytes]) -> _Feature:
    return {"bytes_list": {"value": list(values)}}


def _texts(values: Iterable[str]) -> _Feature:
    return _blobs(value.encode(errors=_KEEP_SURROGATES) for value in values)


def _integers(values: Iterable[int]) -> _Feature:
    return {"int64_list": {"value": [int(value) for value in values]}}


def _floats(values: Iterable[float]) -> _Feature:
    return {"float_list": {"value": list(values)}}
