"""Boxes and captions from the records, as a batch's extras."""

import numpy as np

from nested_mil_tf.encoders.base import Extras
from nested_mil_tf.encoders.proposals import annotations
from nested_mil_tf.methods.miml.captions import sentence_vectors
from nested_mil_tf.train_loop.trial import Trial
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.records import Records

_MOST_BOXES = 100
_MOST_CAPTIONS = 16


class Boxes:
    """Of `bags` alone: any other bag's photos count as not annotated."""

    def __init__(self, records: Records, bags: np.ndarray) -> None:
        boxes = [photo.boxes for photo in annotations(records, bags)]
        most = min(max([1, *(len(own or ()) for own in boxes)]), _MOST_BOXES)
        self._class_count = len(records.class_positions)
        self._corners = np.zeros((records.row_count, most, 4), np.float32)
        self._classes = np.full((records.row_count, most), -1, np.int16)
        self._annotated = np.zeros(records.row_count, np.float32)
        for row, own in zip(records.rows(bags), boxes, strict=True):
            self._annotated[row] = own is not None
            for at, box in enumerate((own or ())[:most]):
                self._corners[row, at] = box.corners
                self._classes[row, at] = records.class_positions[box.label]

    def __call__(self, layout: BatchPlan) -> dict[str, np.ndarray]:
        one_hot = self._classes[layout.rows][..., None] == np.arange(self._class_count)
        return {
            "boxes": self._corners[layout.rows],
            "box_classes": one_hot.astype(np.float32),
            "annotated": self._annotated[layout.rows],
        }


class Captions:
    """Of `bags` alone: any other bag has none."""

    def __init__(self, records: Records, bags: np.ndarray, encoder: str) -> None:
        captions = [bag.captions[:_MOST_CAPTIONS] for bag in records.read_all(bags)]
        sentences = [sentence for own in captions for sentence in own]
        self.vectors = sentence_vectors(encoder, sentences)
        self._rows = np.full((len(records.entries), max(map(len, captions))), -1)
        start = 0
        for bag, own in zip(bags, captions, strict=True):
            self._rows[bag, : len(own)] = np.arange(start, start + len(own))
            start += len(own)

    def __call__(self, layout: BatchPlan) -> dict[str, np.ndarray]:
        rows = self._rows[layout.bags]
        return {"captions": self.vectors[rows], "has_caption": rows >= 0}


def training_captions(trial: Trial) -> Captions:
    encoder = trial.config.caption_encoder
    key = ("captions", trial.train.tobytes(), encoder)
    return trial.workspace.memo.get(key, lambda: Captions(trial.records, trial.train, encoder))


def privileged_extras(trial: Trial) -> list[Extras]:
    if trial.config.privileged == "boxes":
        key = ("boxes", trial.train.tobytes())
        return [trial.workspace.memo.get(key, lambda: Boxes(trial.records, trial.train))]
    return [training_captions(trial)] if trial.config.privileged == "captions" else []
