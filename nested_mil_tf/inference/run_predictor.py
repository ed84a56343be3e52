"""The predictor of a run: Keras or the cache embeds, and LiteRT or TensorFlow scores."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from nested_mil_tf.config import Precision
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.embedders import Embedder
from nested_mil_tf.inference.kept_graphs import KeptGraphs
from nested_mil_tf.inference.model import Model
from nested_mil_tf.inference.predictor import FeatureSource, Predictor
from nested_mil_tf.inference.scorers import (
    Detail,
    EmbeddedCases,
    Scorer,
    features_input,
    pixels_input,
)
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.inference.tracing import TensorFlowScorer, convert_to_litert
from nested_mil_tf.litert.graph import Arrays
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tabular.reader import CellReader
from nested_mil_tf.train_loop.machine import best_precision, describe_device
from nested_mil_tf.train_loop.placement import Placement
from tf_records.errors import InputError
from tf_records.records import Records

_log = logging.getLogger(__name__)

# A conversion redirects the whole process's error output, and then puts back what it found. Two at
# once could leave it redirected for good.
_ONE_CONVERSION = threading.Lock()


def run_predictor(
    model: Model,
    run: RunFolder | None = None,
    *,
    precision: Precision = "float32",
    for_requests: bool = False,
) -> Predictor:
    """Returns a predictor that embeds by Keras.

    Args:
        run: the folder that keeps the model's LiteRT graphs. Without it, TensorFlow scores.
        precision: that of the backbones.
        for_requests: whether it will answer beside other threads, as in a server. Converting a
            graph to LiteRT hides their error output for a second or so. So if this is set, the
            graph of plain answers is converted before returning, and none is converted later.
            Otherwise each graph is converted when it is first needed.
    """
    check_precision(model, precision)
    graph = ScoringGraph(model, precision)
    sources = _feature_sources(graph, lambda encoder: encoder.embedder())
    for position, (key, encoder) in enumerate(graph.encoders.items()):
        if key in graph.hirescam_encoders:
            pixels = encoder.pixel_embedder()
            sources.append(FeatureSource(pixels_input(position), pixels, (), "regions"))
    scorer = _RunScorer(graph, run, finds_regions=bool(graph.hirescam_encoders))
    if for_requests:
        scorer.scorer_for(Detail.ANSWER)
        scorer.may_convert = False
    return _predictor(model, sources, scorer)


def cached_predictor(model: Model, run: RunFolder, records: Records, bags: np.ndarray) -> Predictor:
    """Returns a predictor for these cases of the records, which embeds from training's cache.

    Its backbones have training's precision, and it finds no regions in whole photos.
    """
    graph = ScoringGraph(model, precision=None)
    rows = records.rows(bags)
    workers = Placement().encoding_workers
    sources = _feature_sources(
        graph, lambda encoder: encoder.cached_embedder(records, rows, workers)
    )
    return _predictor(model, sources, _RunScorer(graph, run, finds_regions=False))


def check_precision(model: Model, precision: Precision) -> None:
    """Refuses a lower precision for a model without a backbone, and warns where it is slower."""
    if precision == "float32":
        return
    if not any(member.backbone for member in model.targets[0].members):
        raise InputError(f"--precision={precision} is for a backbone, and this model has none.")
    if best_precision() != precision:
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


def _predictor(model: Model, sources: list[FeatureSource], scorer: Scorer) -> Predictor:
    """Returns the predictor of these parts, with the targets' readers of cells."""
    cell_readers: list[CellReader | None] = []
    for target in model.targets:
        if target.stack:
            encoder = target.stack.experts.encoder
            cell_readers.append(CellReader(encoder.columns, encoder.vocabularies))
        else:
            cell_readers.append(None)
    return Predictor(model.card, sources, cell_readers, scorer, describe_device())


class _RunScorer:
    """Scores by the LiteRT graphs that a run keeps, and in TensorFlow where it can have none.

    TensorFlow scores for a model that LiteRT doesn't suit, in a read-only folder that has no graph
    yet, and to find regions in whole photos, which takes gradients and the backbone.
    """

    def __init__(self, graph: ScoringGraph, run: RunFolder | None, *, finds_regions: bool) -> None:
        self._graph = graph
        self._finds_regions = finds_regions
        self.may_convert = True
        self._kept = None
        if run and _suits_litert(graph):
            self._kept = KeptGraphs(run, graph.model, graph.precision)
        self._scorers: dict[Detail, Scorer] = {}

    def score(self, cases: EmbeddedCases, detail: Detail) -> list[Arrays]:
        """Returns the graph's outputs. If it can't find regions, it answers REGIONS as EFFECTS."""
        if detail is Detail.REGIONS and not self._finds_regions:
            detail = Detail.EFFECTS
        return self.scorer_for(detail).score(cases, detail)

    def scorer_for(self, detail: Detail) -> Scorer:
        """Returns the runtime for this detail, which is chosen the first time."""
        if detail not in self._scorers:
            self._scorers[detail] = self._litert_scorer(detail) or TensorFlowScorer(self._graph)
        return self._scorers[detail]

    def _litert_scorer(self, detail: Detail) -> Scorer | None:
        """Returns a scorer of the run's LiteRT graph, which is converted first if need be.

        It returns None where TensorFlow must score instead.
        """
        if self._kept is None or detail is Detail.REGIONS:
            return None
        if scorer := self._kept.open(detail):
            return scorer
        if not (self.may_convert and self._kept.can_keep()):
            return None
        # An InputError says that the model uses an op that LiteRT lacks.
        with _ONE_CONVERSION, suppress(InputError):
            content, output_names = convert_to_litert(self._graph, detail)
            self._kept.keep(detail, content, output_names)
        return self._kept.open(detail)


def _suits_litert(graph: ScoringGraph) -> bool:
    """Whether LiteRT, on one core and in float32, scores as well as TensorFlow, and faster.

    It does for heads on one vector an instance. Towers that were fine-tuned, and networks on
    hundreds of regions a photo, are slow to convert, and gain from threads, bfloat16 or a GPU.
    """
    for member in graph.members:
        if member.encoder.has_regions or not member.encoder.frozen:
            return False
        if member.config.precision != "float32":
            return False
    stacks = [target.stack for target in graph.model.targets if target.stack]
    return all(stack.experts.encoder.survives_float32 for stack in stacks)
