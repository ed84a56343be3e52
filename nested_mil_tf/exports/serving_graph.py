"""The SavedModel's signatures: the scoring graph, inside a graph of bytes and strings.

Decoding photos, reading cells and wording outputs are the twins of what `Predictor` does in
Python. They exist so that the export needs nothing but TensorFlow, and tests hold the two equal.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import tensorflow as tf

from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.exports.requests import decode_request, request_specs
from nested_mil_tf.inference.case_tensors import CaseLayout
from nested_mil_tf.inference.model_card import ModelCard, target_prefix, without_prefix
from nested_mil_tf.inference.outputs import NO_PHOTOS, OK, task_of
from nested_mil_tf.inference.scorers import TO_TAG
from nested_mil_tf.inference.scoring_graph import GraphInputs, Outputs, ScoringGraph
from nested_mil_tf.layers.text import joined
from nested_mil_tf.review.reasons import CHECKS, SEPARATOR
from nested_mil_tf.tabular.reader import SharedVectors

# The signatures' names.
ANSWER = "serving_default"
DESCRIBE = "describe"
EXPLAIN = "explain"
BARE_PHOTO = "photo"

# Each photo's fingerprint and out-of-distribution score, for the search for reused photos. They
# would make up most of a server's reply, so only DESCRIBE and EXPLAIN give them.
_PHOTO_DESCRIPTIONS = ("photo_prints", "photo_oddness")

Signature: TypeAlias = tf.types.experimental.ConcreteFunction


def trace_signatures(graph: ScoringGraph) -> dict[str, Signature]:
    """Returns the signatures by name. Each takes and gives tensors by name.

    Every model has ANSWER and EXPLAIN. One that gives fingerprints has DESCRIBE, which adds them to
    the answer. One that needs no views, columns or proposals has BARE_PHOTO, which takes a list of
    photos, each a case of its own.
    """
    card = graph.model.card
    specs = request_specs(card)
    describe = _trace(partial(_answer, graph, explains=False), specs)
    signatures = {ANSWER: describe, EXPLAIN: _trace(partial(_answer, graph, explains=True), specs)}

    def without_descriptions(request: Tensors) -> Outputs:
        outputs = describe(**request)
        return {name: outputs[name] for name in outputs if name not in _PHOTO_DESCRIPTIONS}

    def bare_photo(request: Tensors) -> Outputs:
        photos = request["photo"][:, None]
        # The model reads no views, so any strings of that shape will do.
        return signatures[ANSWER](photos=photos, sub_bags=photos)

    if card.gives_fingerprints:
        signatures[DESCRIBE] = describe
        signatures[ANSWER] = _trace(without_descriptions, specs)
    if set(specs) == {"photos", "sub_bags"} and not card.reads_sub_bags:
        one_photo_a_case = {"photo": tf.TensorSpec([None], tf.string, "photo")}
        signatures[BARE_PHOTO] = _trace(bare_photo, one_photo_a_case)
    return signatures


def _trace(function: Callable[[Tensors], Outputs], specs: Mapping[str, tf.TensorSpec]) -> Signature:
    """Traces a function of a request as one of keyword arguments, which a signature must be."""

    def signature(**request: tf.Tensor) -> Outputs:
        return function(request)

    return tf.function(signature, autograph=False).get_concrete_function(**specs)


def _answer(graph: ScoringGraph, request: Tensors, explains: bool) -> Outputs:
    """Takes a request through the steps of `Predictor`: prepare, embed, score and decide, word."""
    card = graph.model.card
    decoded = decode_request(request, card, list(graph.encoders.values()))
    sentence_vectors: SharedVectors = {}
    cells = [
        reader.read_in_graph(request["columns"], sentence_vectors) if reader else None
        for reader in graph.model.cell_readers
    ]
    instances = dict(zip(graph.encoders, decoded.instances, strict=True))
    features = {}
    for key, encoder in graph.encoders.items():
        if graph.only_tags(encoder):
            features[key] = _embed_if_untagged(encoder, instances[key], decoded.layout)
        else:
            features[key] = encoder(instances[key], decoded.layout.extras)
    inputs = GraphInputs(decoded.layout, features, cells, pixels=instances)
    outputs = _word_outputs_in_graph(graph.outputs(inputs, explains), card, decoded.status)
    if explains:
        outputs["photo_status"] = decoded.photo_status
    return outputs


def _embed_if_untagged(encoder: Encoder, photos: tf.Tensor, layout: CaseLayout) -> tf.Tensor:
    """Runs an encoder that only the tagger uses, if any photo lacks its view.

    Otherwise the tagger's choices are not used, so it returns zeros and saves the backbone's work.
    """
    return tf.cond(
        tf.reduce_any((layout.views == TO_TAG) & layout.is_used),
        lambda: encoder(photos, {}),
        lambda: tf.zeros([tf.shape(photos)[0], encoder.feature_width]),
    )


def _word_outputs_in_graph(numeric: Outputs, card: ModelCard, status: tf.Tensor) -> Outputs:
    """Turns the outputs' positions and booleans into names, as `word_outputs` does in Python.

    `status` [cases] is that of the photos alone.
    """
    outputs = dict(numeric)
    for target in card.targets:
        of_target = without_prefix(numeric, target)
        for name, texts in task_of(target).text_outputs_in_graph(of_target).items():
            outputs[target_prefix(target) + name] = texts
    for name in outputs.keys() & {"ask_for", "photo_sub_bags"}:
        # NO_VIEW, which is -1, picks the empty name at the start.
        outputs[name] = tf.gather(["", *card.sub_bags], outputs[name] + 1)
    reasons = outputs.pop("reasons")
    outputs["review"] = tf.reduce_any(reasons, axis=1)
    outputs["review_reason"] = joined(reasons, list(CHECKS), SEPARATOR)
    in_doubt = outputs.pop("in_doubt")
    if len(card.targets) > 1:
        outputs["review_targets"] = joined(in_doubt, card.target_names, SEPARATOR)
    # A case that brought no photo is OK if its columns answered it. One whose photos were all
    # unusable keeps their status, even if its columns gave an answer.
    outputs["status"] = tf.where(outputs.pop("answered") & (status == NO_PHOTOS), OK, status)
    return outputs
