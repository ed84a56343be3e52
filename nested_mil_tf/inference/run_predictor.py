"""The predictor of a run: its backbones or the cache embed, and NumPy or TensorFlow scores."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np

from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.embedders import Embedder
from nested_mil_tf.encoders.quantised import check_suits_int8
from nested_mil_tf.inference.array_hirescam import with_regions
from nested_mil_tf.inference.model import Model
from nested_mil_tf.inference.predictor import FeatureSource, Predictor
from nested_mil_tf.inference.scorers import (
    Detail,
    EmbeddedCases,
    features_input,
    pixels_input,
)
from nested_mil_tf.inference.scoring_graph import GraphInputs, Outputs, ScoringGraph
from nested_mil_tf.litert.graph import Arrays
from nested_mil_tf.tabular.stored_texts import StoredTexts
from nested_mil_tf.train_loop.machine import best_precision, describe_device
from nested_mil_tf.train_loop.placement import Placement
from tf_records.errors import InputError
from tf_records.records import Records

_log = logging.getLogger(__name__)


def run_predictor(model: Model, *, precision: BackbonePrecision = "float32") -> Predictor:
    """Returns a predictor for new cases, whose backbones are in this `precision`."""
    check_precision(model, precision)
    graph = ScoringGraph(model, precision)
    return _predictor(graph, lambda encoder: encoder.embedder(), finds_regions=True)


def cached_predictor(
    model: Model, records: Records, bags: np.ndarray, precision: BackbonePrecision | None = None
) -> Predictor:
    """Returns a predictor for these cases of the records, which embeds through the feature cache.

    With a `precision` it answers as `run_predictor` does. Without one it is quicker: each backbone
    has the precision of its training, and it finds no regions in whole photos.
    """
    if precision:
        check_precision(model, precision)
    for reader in model.cell_readers:
        if reader and reader.sentences:
            StoredTexts(records, bags, reader.columns).give_to(reader.sentences)
    rows = records.rows(bags)
    workers = Placement().encoding_workers
    return _predictor(
        ScoringGraph(model, precision),
        lambda encoder: encoder.cached_embedder(records, rows, workers),
        finds_regions=precision is not None,
    )


def runnable(
    graph: ScoringGraph, detail: Detail, function: Callable[[GraphInputs], Outputs]
) -> Callable[[EmbeddedCases], Arrays]:
    """Returns a function of the graph's inputs as one of a batch of cases.

    It runs in NumPy if the graph can, and is otherwise traced, for the inputs that `detail` needs.
    """
    if not graph.runs_on_arrays:
        from nested_mil_tf.inference.tracing import TracedFunction

        return TracedFunction(graph, detail, function)

    # What overflows is dealt with as in an export, where it gives no warning either.
    @np.errstate(all="ignore")
    def in_numpy(cases: EmbeddedCases) -> Arrays:
        return function(graph.inputs_from(cases.graph_inputs()))

    return in_numpy


def check_precision(model: Model, precision: BackbonePrecision) -> None:
    """Refuses a precision that the model can't compute in, and warns where it is slower."""
    if precision == "float32":
        return
    if not any(member.backbone for member in model.targets[0].members):
        raise InputError(f"--precision={precision} is for a backbone, and this model has none.")
    if precision == "int8":
        for target in model.targets:
            for member in target.members:
                check_suits_int8(member.spec.config)
    elif best_precision() != precision:
        _log.warning("This machine only emulates %s, which is slower than float32.", precision)


def _feature_sources(
    graph: ScoringGraph, embedder_for: Callable[[Encoder], Embedder]
) -> list[FeatureSource]:
    """Returns a source for each of the graph's encoders."""
    return [
        FeatureSource(
            features_input(position),
            embedder_for(encoder),
            encoder.spec.shape,
            "tagging" if graph.only_tags(encoder) else "scores",
        )
        for position, encoder in enumerate(graph.encoders.values())
    ]


def _predictor(
    graph: ScoringGraph, embedder_for: Callable[[Encoder], Embedder], finds_regions: bool
) -> Predictor:
    """Returns the predictor of the graph, with these embedders and its targets' readers of cells.

    Regions in whole photos are found after a graph in NumPy, and inside one that is traced.
    """
    model = graph.model
    sources = _feature_sources(graph, embedder_for)
    finds_regions = finds_regions and bool(graph.hirescam_encoders)
    region_finder = partial(with_regions, graph) if finds_regions and graph.runs_on_arrays else None
    traces_regions = finds_regions and not graph.runs_on_arrays
    for position, (key, encoder) in enumerate(graph.encoders.items()):
        if traces_regions and key in graph.hirescam_encoders:
            pixels = encoder.pixel_embedder()
            sources.append(FeatureSource(pixels_input(position), pixels, (), "regions"))
    scorer = _RunScorer(graph, finds_regions=traces_regions)
    return Predictor(
        model.card, sources, model.cell_readers, scorer, describe_device(), region_finder
    )


class _RunScorer:
    """Scores whole batches: in NumPy, or in TensorFlow for a network that needs Keras.

    If it finds regions in whole photos, it does so by gradients, with every network in Keras.
    """

    def __init__(self, graph: ScoringGraph, *, finds_regions: bool) -> None:
        self._graph = graph
        self._finds_regions = finds_regions
        self._functions: dict[Detail, Callable[[EmbeddedCases], Arrays]] = {}

    def score(self, cases: EmbeddedCases, detail: Detail) -> list[Arrays]:
        """Returns the graph's outputs. If it can't find regions, it answers REGIONS as EFFECTS."""
        if detail is Detail.REGIONS and not self._finds_regions:
            detail = Detail.EFFECTS
        if detail not in self._functions:
            self._functions[detail] = self._function_for(detail)
        return [self._functions[detail](cases)]

    def _function_for(self, detail: Detail) -> Callable[[EmbeddedCases], Arrays]:
        graph = self._graph
        if detail is Detail.FEATURES:
            return runnable(graph, detail, graph.outputs_with_features)
        if detail is Detail.REGIONS and any(m.network.runs_on_arrays for m in graph.members):
            graph = ScoringGraph(graph.model, graph.precision, in_keras=True)
        return runnable(graph, detail, partial(graph.outputs, explains=detail is not Detail.ANSWER))
