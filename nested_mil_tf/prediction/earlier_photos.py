"""TEMPORARY(lead): see review/reuse/earlier_photos.py."""

from typing import Any

from nested_mil_tf.review.reuse import earlier_photos


class EarlierPhotos(earlier_photos.EarlierPhotos):
    def __init__(self, run: Any = None, bar: float | None = None, memory: Any = None) -> None:
        super().__init__(run and run.photo_index, bar, memory)
