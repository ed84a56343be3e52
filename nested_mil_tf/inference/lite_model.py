"""A light export, which answers as the SavedModel's signatures do."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import joblib
import numpy as np

from nested_mil_tf.encoders import pillow_photos as encoders
from nested_mil_tf.export.folder import LITE_FILE, newest
from nested_mil_tf.inference.interface import ANSWER, DESCRIBE, NO_PHOTOS, OK, TO_TAG, Interface
from nested_mil_tf.litert.graph import Arrays, Graph
from nested_mil_tf.review.reasons import CHECKS, SEPARATOR
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.tabular.python_cells import CellReader, folded
from tf_records import storage
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, UNTAGGED_SUB_BAG


class LiteModel:
    """It takes cases that `check_fits` has passed, with prepared photos."""

    def __init__(self, folder: str, described: Mapping[str, Any] | None = None) -> None:
        self._folder, path = newest(folder), storage.join(newest(folder), LITE_FILE)
        self._described = described = described or storage.read_json(path)
        storage.check_format_version(path, described["format_version"], FORMAT_VERSION)
        self.interface = interface = Interface.from_json(described["interface"])
        self._readers = [
            own and CellReader(interface.columns, own) for own in described["known_cells"]
        ]
        self._views = {folded(name): at for at, name in enumerate(interface.sub_bags)}
        self._graph = cache(self._opened)

    def _opened(self, name: str) -> Graph:
        outputs = self._described["outputs"].get(name)
        return Graph(
            storage.join(self._folder, f"{name}.tflite"), outputs or ["features"], not outputs
        )

    def device_line(self) -> str:
        return f"Running the light export on {joblib.cpu_count()} cores."

    def answer(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        graph = self._graph("answer" if signature in (ANSWER, DESCRIBE) else "explain")
        cases = [graph(self.numbers(inputs, row)) for row in range(len(inputs["sub_bags"]))]
        return self._worded(
            {name: np.concatenate([own[name] for own in cases]) for name in cases[0]}
        )

    def numbers(self, inputs: Mapping[str, np.ndarray], row: int) -> Arrays:
        """What the numeric graph takes of one case."""
        given = inputs["photos"][row] != b"" if "photos" in inputs else inputs["mask"][row]
        views = np.array(
            [
                self._view(name) if own else 0
                for name, own in zip(inputs["sub_bags"][row], given, strict=True)
            ]
        )
        arrays = {"sub_bags": views[None], "numbers": np.where(given, given.cumsum() - 1, -1)[None]}
        photos = (
            list(map(encoders.decoded, inputs["photos"][row][given])) if "photos" in inputs else []
        )
        for at, plan in enumerate(self._described["encoders"]):
            if "features" in inputs:
                encoded = inputs["features"][row][given]
            else:
                is_needed = plan["answers"] or TO_TAG in views
                parts = {name: self._part(f"encoder_{at}_{name}") for name in plan["parts"]}
                encoded = np.array(
                    [encoders.features(own, plan, parts) for own in photos if is_needed]
                )
            none = np.zeros((max(given.sum(), 1), *plan["shape"]), np.float32)
            arrays[f"encoded_{at}"] = encoded if len(encoded) else none
        for at, reader in enumerate(self._readers):
            cells = reader(inputs["columns"][row]) if reader else {}
            arrays |= {f"target_{at}_{name}": own for name, own in cells.items()}
        return arrays

    def _part(self, name: str) -> encoders.Function:
        return lambda pixels: self._graph(name)({"pixels": pixels})["features"]

    def _view(self, name: str) -> int:
        return (
            self._views.get(folded(name) or UNTAGGED_SUB_BAG, TO_TAG)
            * self.interface.reads_sub_bags
        )

    def _worded(self, outputs: Arrays) -> Arrays:
        interface = self.interface
        answered, reasons, in_doubt = (outputs.pop(n) for n in ("answered", "reasons", "in_doubt"))
        for target in (own for own in interface.targets if own.classes):
            labels = _joined(
                outputs[name := target.prefix + "label"], target.classes, LABEL_SEPARATOR
            )
            outputs[name] = np.where(answered & (labels == b""), NO_LABELS.encode(), labels)
        views = np.array([name.encode() for name in ("", *interface.sub_bags)], object)
        for name in outputs.keys() & {"ask_for", "photo_sub_bags"}:
            outputs[name] = views[outputs[name] + 1]
        return outputs | {
            "review": np.asarray(reasons.any(axis=1)),
            "review_reason": _joined(reasons, list(CHECKS), SEPARATOR),
            "review_targets": _joined(in_doubt, [own.name for own in interface.targets], SEPARATOR),
            "status": np.where(answered, OK.encode(), NO_PHOTOS.encode()).astype(object),
        }


def _joined(marks: np.ndarray, names: Sequence[str], separator: str) -> np.ndarray:
    return np.array([separator.join(np.array(names)[own]).encode() for own in marks], object)
