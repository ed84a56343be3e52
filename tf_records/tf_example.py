"""A bag as a tf.train.Example, and back."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tf_records.bag import Bag, Box, Photo, Vectors

# A file name that is not UTF-8 reaches Python with lone surrogates in it.
_ANY_TEXT = "surrogatepass"
_Feature = dict[str, dict[str, list[Any]]]


def serialise(bag: Bag) -> bytes:
    """Photos must hold their encoded bytes. Lists named photo/... have one item a photo."""
    photos = bag.photos
    boxes = [box for photo in photos for box in photo.boxes or ()]
    proposals = [photo.proposals for photo in photos if photo.proposals is not None]
    features = {
        "id": _texts([bag.id]),
        "labels": _texts(bag.labels or ()),
        "labelled": _integers([bag.labels is not None]),
        "captions": _texts(bag.captions),
        "photo/encoded": _blobs(p.content for p in photos if isinstance(p.content, bytes)),
        "photo/sub_bag": _texts(photo.sub_bag for photo in photos),
        "photo/name": _texts(photo.name for photo in photos),
        "photo/box_count": _integers(-1 if p.boxes is None else len(p.boxes) for p in photos),
        "photo/proposal_count": _integers(
            0 if photo.proposals is None else len(photo.proposals) for photo in photos
        ),
        "box/label": _texts(box.label for box in boxes),
        "box/corners": _floats(value for box in boxes for value in box.corners),
        "proposal/corners": _floats(value for array in proposals for value in array.flat),
        "vectors/sub_bag": _texts(vectors.sub_bag for vectors in bag.vectors),
        "vectors/count": _integers(len(vectors.values) for vectors in bag.vectors),
        "vectors/float32": _blobs(v.values.astype("<f4").tobytes() for v in bag.vectors),
    }
    return _example(features={"feature": features}).SerializeToString(deterministic=True)


def parse(record: bytes) -> Bag:
    """The bag's content; its split, group and metadata are in the index."""
    stored = _example().FromString(record).features.feature

    def texts(name: str) -> tuple[str, ...]:
        return tuple(value.decode(errors=_ANY_TEXT) for value in stored[name].bytes_list.value)

    def corners(name: str) -> np.ndarray:
        return np.array(stored[name].float_list.value, np.float32).reshape(-1, 4)

    boxes = [
        Box(label, tuple(row))
        for label, row in zip(texts("box/label"), corners("box/corners").tolist(), strict=True)
    ]
    proposals = corners("proposal/corners")
    photos = []
    for encoded, sub_bag, name, box_count, proposal_count in zip(
        stored["photo/encoded"].bytes_list.value,
        texts("photo/sub_bag"),
        texts("photo/name"),
        stored["photo/box_count"].int64_list.value,
        stored["photo/proposal_count"].int64_list.value,
        strict=True,
    ):
        own_boxes = None if box_count < 0 else tuple(boxes[:box_count])
        own_proposals = proposals[:proposal_count] if proposal_count else None
        photos.append(Photo(sub_bag, encoded, name, name, own_boxes, own_proposals))
        boxes, proposals = boxes[max(box_count, 0) :], proposals[proposal_count:]
    vectors = [
        Vectors(sub_bag, np.frombuffer(values, "<f4").reshape(count, -1))
        for sub_bag, count, values in zip(
            texts("vectors/sub_bag"),
            stored["vectors/count"].int64_list.value,
            stored["vectors/float32"].bytes_list.value,
            strict=True,
        )
    ]
    return Bag(
        id=texts("id")[0],
        labels=texts("labels") if stored["labelled"].int64_list.value[0] else None,
        photos=tuple(photos),
        vectors=tuple(vectors),
        captions=texts("captions"),
    )


def _example(**fields: Any) -> Any:
    import tensorflow as tf  # Here, so that reading an index does not wait for it.

    return tf.train.Example(**fields)


def _blobs(values: Iterable[bytes]) -> _Feature:
    return {"bytes_list": {"value": list(values)}}


def _texts(values: Iterable[str]) -> _Feature:
    return _blobs(value.encode(errors=_ANY_TEXT) for value in values)


def _integers(values: Iterable[int]) -> _Feature:
    return {"int64_list": {"value": [int(value) for value in values]}}


def _floats(values: Iterable[float]) -> _Feature:
    return {"float_list": {"value": list(values)}}
