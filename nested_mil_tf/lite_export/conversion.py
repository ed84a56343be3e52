"""Converting a predictor's encoders and its numeric graph to LiteRT files."""

import contextlib
import io
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from nested_mil_tf.features.backbones.catalogue import BACKBONES
from nested_mil_tf.features.base import Encoder, Part, Tensors
from nested_mil_tf.features.columns import ReadCells
from nested_mil_tf.keras_settings import silenced_errors
from nested_mil_tf.lite_export.float_layers import with_float_layers
from nested_mil_tf.model.answering import Outputs
from nested_mil_tf.model.export_folder import LITE_FILE
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.predictor import Predictor
from nested_mil_tf.model.requests import Request
from nested_mil_tf.stored import FORMAT_VERSION
from tf_records import storage
from tf_records.errors import InputError

Described = dict[str, Any]
_FLOAT_LAYERS = {spec.name: spec.float_layers for spec in BACKBONES}


def write_encoders(predictor: Predictor, folder: str, quantised: bool) -> Described:
    """Returns all of the description but for the numeric graphs."""
    if predictor.interface.takes_proposals:
        raise InputError("A light export can't take region proposals. Export a SavedModel.")
    for at, encoder in enumerate(predictor.encoders.values()):
        for name, part in encoder.parts().items():
            specs = {"pixels": tf.TensorSpec(part.shape, name="pixels")}
            content, _ = converted(partial(_features, part), specs, quantised)
            if count := quantised and _FLOAT_LAYERS.get(encoder.design.backbone or ""):
                exact, _ = converted(partial(_features, part), specs)
                content = with_float_layers(content, exact, count)
            storage.write_bytes(storage.join(folder, f"encoder_{at}_{name}.tflite"), content)
    return {
        "format_version": FORMAT_VERSION,
        "precision": "int8" if quantised else "float32",
        "interface": asdict(predictor.interface),
        "encoders": [_plan(own, predictor) for own in predictor.encoders.values()],
        "known_cells": list(map(_known_cells, predictor.models)),
        "outputs": {},
    }


def _features(part: Part, inputs: Tensors) -> Outputs:
    return {"features": part.function(inputs["pixels"])}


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


def converted(
    function: Callable[[Tensors], Outputs],
    specs: Mapping[str, tf.TensorSpec],
    quantised: bool = False,
) -> tuple[bytes, list[str]]:
    """With the names of its outputs, in order."""
    traced = tf.function(function, autograph=False).get_concrete_function(specs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantised else []
    try:
        with silenced_errors(), contextlib.redirect_stdout(io.StringIO()):
            return converter.convert(), sorted(traced.structured_outputs)
    except Exception as error:  # The converter's own type is not public.
        if not (lacking := sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))):
            raise
        raise InputError(
            f"This model can't be a light export: LiteRT has no {', '.join(lacking)}, which it "
            "uses. Export a SavedModel."
        ) from error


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


def _known_cells(model: Model) -> list[list[str]] | None:
    codings = model.stack.experts.encoder.to_json()["codings"] if model.stack else None
    return codings and [own.get("names", own.get("terms", [])) for own in codings]
