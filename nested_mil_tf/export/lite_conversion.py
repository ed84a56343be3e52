"""Converting a predictor's encoders and its numeric graph to LiteRT files."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import tensorflow as tf

from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.encoders.quantised import lite_file
from nested_mil_tf.export.folder import LITE_FILE
from nested_mil_tf.inference.answering import Outputs
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.requests import Request
from nested_mil_tf.litert.converting import converted
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.tabular.encoder import ReadCells
from tf_records import storage
from tf_records.errors import InputError

Described = dict[str, Any]


def write_encoders(predictor: Predictor, folder: str, quantised: Collection[str]) -> Described:
    """Returns the description without the numeric graphs. `quantised` holds encoders' keys."""
    if predictor.interface.takes_proposals:
        raise InputError("A light export can't take region proposals. Export a SavedModel.")
    for at, (key, encoder) in enumerate(predictor.encoders.items()):
        for name, part in encoder.parts().items():
            content = lite_file(part, encoder.config, key in quantised)
            storage.write_bytes(storage.join(folder, f"encoder_{at}_{name}.tflite"), content)
    return {
        "format_version": FORMAT_VERSION,
        "precision": "int8" if quantised else "float32",
        "interface": asdict(predictor.interface),
        "encoders": [_plan(own, predictor) for own in predictor.encoders.values()],
        "known_cells": list(map(_known_cells, predictor.models)),
        "outputs": {},
    }


def write_answers(predictor: Predictor, folder: str, described: Described) -> None:
    described = described | {"interface": asdict(predictor.interface), "outputs": {}}
    for name, explain in (("answer", False), ("explain", True)):

        def answer(inputs: Tensors, explain: bool = explain) -> Outputs:
            return predictor.numeric(*unpacked(predictor, inputs), explain, {})

        content, described["outputs"][name] = converted(answer, numeric_specs(predictor))
        storage.write_bytes(storage.join(folder, f"{name}.tflite"), content)
    storage.write_json(storage.join(folder, LITE_FILE), described)


def numeric_specs(predictor: Predictor) -> dict[str, tf.TensorSpec]:
    """Of one case."""
    specs = {name: tf.TensorSpec([1, None], tf.int32) for name in ("sub_bags", "numbers")}
    for at, encoder in enumerate(predictor.encoders.values()):
        specs[f"encoded_{at}"] = tf.TensorSpec([None, *_shape(encoder)])
    for at, cells in enumerate(
        predictor.cells({"columns": tf.fill([1, len(predictor.interface.columns)], "")})
    ):
        named = {f"column_{n}": own for n, own in enumerate(cells.numbers)} if cells else {}
        named |= {"blank": cells.blank, "unreadable": cells.unreadable} if cells else {}
        for name, own in named.items():
            kind = tf.float32 if own.dtype.is_floating else own.dtype
            specs[f"target_{at}_{name}"] = tf.TensorSpec(own.shape, kind)
    return {name: tf.TensorSpec(own.shape, own.dtype, name) for name, own in specs.items()}


def unpacked(
    predictor: Predictor, inputs: Tensors
) -> tuple[Request, Tensors, list[ReadCells | None]]:
    def cells(at: int) -> ReadCells:
        numbers = [
            inputs[f"target_{at}_column_{n}"] for n in range(len(predictor.interface.columns))
        ]
        return ReadCells(numbers, inputs[f"target_{at}_blank"], inputs[f"target_{at}_unreadable"])

    request = Request(
        {}, inputs["sub_bags"], inputs["numbers"], tf.constant([0]), tf.constant([False])
    )
    encoded = {key: inputs[f"encoded_{at}"] for at, key in enumerate(predictor.encoders)}
    return (
        request,
        encoded,
        [cells(at) if own.stack else None for at, own in enumerate(predictor.models)],
    )


def _shape(encoder: Any) -> list[int]:
    """Of one instance, as a network takes it."""
    if not encoder.backbone:
        return [encoder.feature_width]
    if not encoder.frozen:
        return [encoder.backbone.image_size, encoder.backbone.image_size, 3]
    return [len(encoder.windows) if size < 0 else size for size in encoder.shape]


def _plan(encoder: Encoder, predictor: Predictor) -> Described:
    plan = encoder.plan()
    return {
        **{name: plan[name] for name in plan.keys() & {"scaled_size", "side"}},
        "image_size": encoder.backbone and encoder.backbone.image_size,
        "shape": _shape(encoder),
        "parts": list(encoder.parts()),
        "answers": any(member.encoder is encoder for member in predictor.members),
    }


def _known_cells(model: TargetModel) -> list[list[str]] | None:
    codings = model.stack.experts.encoder.to_json()["codings"] if model.stack else None
    return codings and [own.get("names", own.get("terms", [])) for own in codings]
