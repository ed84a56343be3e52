"""The scoring graph as a function of named arrays: traced by TensorFlow, or converted to LiteRT."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.inference.scorers import (
    PROPOSALS_INPUT,
    ROWS_INPUT,
    VIEWS_INPUT,
    Detail,
    EmbeddedCases,
    features_input,
    named_cells,
    pixels_input,
)
from nested_mil_tf.inference.scoring_graph import GraphInputs, Outputs, ScoringGraph
from nested_mil_tf.litert.converting import LiteRtFile, converted
from nested_mil_tf.litert.graph import Arrays

Specs = dict[str, tf.TensorSpec]


class TracedFunction:
    """A function of the scoring graph's inputs, which TensorFlow runs on a whole batch."""

    def __init__(
        self, graph: ScoringGraph, detail: Detail, function: Callable[[GraphInputs], Outputs]
    ) -> None:
        """Traces `function` once, for batches of any size with the inputs that `detail` needs."""
        if detail is Detail.REGIONS:
            graph.build_backbones()
        self._specs = _input_specs(graph, detail, case_count=None, cell_type=tf.float64)
        traced = tf.function(lambda named: function(graph.inputs_from(named)), autograph=False)
        self._function = traced.get_concrete_function(self._specs)

    def __call__(self, cases: EmbeddedCases) -> Arrays:
        arrays = cases.graph_inputs()
        tensors = {
            name: tf.constant(np.asarray(arrays[name], spec.dtype.as_numpy_dtype))
            for name, spec in self._specs.items()
        }
        return {name: output.numpy() for name, output in self._function(tensors).items()}


def convert_to_litert(graph: ScoringGraph, detail: Detail) -> LiteRtFile:
    """Returns a LiteRT file that scores one case.

    LiteRT has no float64, so the file reads the cells' numbers to 7 digits.
    """

    def outputs(named: Tensors) -> Outputs:
        return graph.outputs(graph.inputs_from(named), explains=detail is not Detail.ANSWER)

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
            specs[PROPOSALS_INPUT] = tf.TensorSpec([None, None, 4])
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
