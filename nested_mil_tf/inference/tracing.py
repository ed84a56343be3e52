"""The scoring graph as a function of named arrays: traced by TensorFlow, or converted to LiteRT."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.inference.case_tensors import CaseLayout
from nested_mil_tf.inference.scorers import (
    ROWS_INPUT,
    VIEWS_INPUT,
    Detail,
    EmbeddedCases,
    cells_among,
    features_input,
    named_cells,
    pixels_input,
)
from nested_mil_tf.inference.scoring_graph import GraphInputs, Outputs, ScoringGraph
from nested_mil_tf.litert.converting import LiteRtFile, converted
from nested_mil_tf.litert.graph import Arrays
from nested_mil_tf.tabular.reader import ReadCells

_PROPOSALS_INPUT = "regions"

Specs = dict[str, tf.TensorSpec]


class TracedFunction:
    """A function of the scoring graph's inputs, which TensorFlow runs on a whole batch."""

    def __init__(
        self, graph: ScoringGraph, detail: Detail, function: Callable[[GraphInputs], Outputs]
    ) -> None:
        """Traces `function` once, for batches of any size with the inputs that `detail` needs."""
        self._specs = _input_specs(graph, detail, case_count=None, cell_type=tf.float64)
        traced = tf.function(lambda named: function(_graph_inputs(graph, named)), autograph=False)
        self._function = traced.get_concrete_function(self._specs)

    def __call__(self, cases: EmbeddedCases) -> Arrays:
        arrays = cases.graph_inputs()
        tensors = {
            name: tf.constant(np.asarray(arrays[name], spec.dtype.as_numpy_dtype))
            for name, spec in self._specs.items()
        }
        return {name: output.numpy() for name, output in self._function(tensors).items()}


class TensorFlowScorer:
    """Runs the scoring graph in TensorFlow, and traces it once for each detail."""

    def __init__(self, graph: ScoringGraph) -> None:
        self._graph = graph
        self._traced: dict[Detail, TracedFunction] = {}

    def score(self, cases: EmbeddedCases, detail: Detail) -> list[Arrays]:
        """Returns the graph's outputs for all the cases in one batch."""
        if detail not in self._traced:
            outputs = partial(self._graph.outputs, explains=detail is not Detail.ANSWER)
            self._traced[detail] = TracedFunction(self._graph, detail, outputs)
        return [self._traced[detail](cases)]


def convert_to_litert(graph: ScoringGraph, detail: Detail) -> LiteRtFile:
    """Returns a LiteRT file that scores one case.

    LiteRT has no float64, so the file reads the cells' numbers to 7 digits.
    """

    def outputs(named: Tensors) -> Outputs:
        return graph.outputs(_graph_inputs(graph, named), explains=detail is not Detail.ANSWER)

    return converted(outputs, _input_specs(graph, detail, case_count=1, cell_type=tf.float32))


def _input_specs(
    graph: ScoringGraph, detail: Detail, case_count: int | None, cell_type: tf.DType
) -> Specs:
    """Describes what `EmbeddedCases.graph_inputs` gives. A `case_count` of None allows any.

    `cell_type` is the dtype for columns of numbers and dates, which Python reads as float64.
    """
    specs = {
        VIEWS_INPUT: tf.TensorSpec([case_count, None], tf.int32),
        ROWS_INPUT: tf.TensorSpec([case_count, None], tf.int32),
    }
    for position, (key, encoder) in enumerate(graph.encoders.items()):
        # The number of proposals, given as -1, varies.
        shape = [None if size == -1 else size for size in encoder.spec.shape]
        specs[features_input(position)] = tf.TensorSpec([None, *shape])
        if detail is Detail.REGIONS and key in graph.hirescam_encoders:
            side = encoder.spec.image_size
            specs[pixels_input(position)] = tf.TensorSpec([None, side, side, 3])
        if encoder.takes_proposals:
            specs[_PROPOSALS_INPUT] = tf.TensorSpec([None, None, 4])
    for name, example in _blank_cells(graph).items():
        dtype = cell_type if example.dtype == np.float64 else example.dtype
        specs[name] = tf.TensorSpec([case_count, *example.shape[1:]], dtype)
    return {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}


def _blank_cells(graph: ScoringGraph) -> Arrays:
    """Returns the graph's inputs of cells for one blank case, which show their shapes and types."""
    named: Arrays = {}
    for position, target in enumerate(graph.model.targets):
        if target.stack:
            encoder = target.stack.experts.encoder
            blank_row = np.full((1, len(encoder.columns)), "", object)
            named |= named_cells(position, encoder.read(blank_row))
    return named


def _graph_inputs(graph: ScoringGraph, named: Mapping[str, tf.Tensor]) -> GraphInputs:
    """Sorts the tensors that `_input_specs` describes into the parts that the graph takes."""
    features = {}
    pixels = {}
    for position, key in enumerate(graph.encoders):
        features[key] = named[features_input(position)]
        if pixels_input(position) in named:
            pixels[key] = named[pixels_input(position)]
    cells: list[ReadCells | None] = []
    for position, target in enumerate(graph.model.targets):
        if target.stack:
            cells.append(cells_among(named, position, len(target.stack.experts.encoder.columns)))
        else:
            cells.append(None)
    extras = {}
    if _PROPOSALS_INPUT in named:
        extras[_PROPOSALS_INPUT] = named[_PROPOSALS_INPUT]
    layout = CaseLayout(
        views=named[VIEWS_INPUT],
        rows=named[ROWS_INPUT],
        extras=extras,
        # Preparation has left out the unusable photos, and refused any unknown view. Each of
        # these broadcasts to all the cases.
        rejected_count=tf.constant([0]),
        has_unknown_view=tf.constant([False]),
    )
    return GraphInputs(layout, features, cells, pixels)
