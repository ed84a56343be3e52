"""Predicting must not need memory that grows with the square of the number of classes."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.exports.serving_graph import EXPLAIN, trace_signatures
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import write_rows
from tf_records.sources import read_source

CLASSES = 800
TOO_MANY = CLASSES**2 // 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    rows = [
        {"bag_id": case, "label": f"c{case % CLASSES}", "a": case % 7, "b": case % 11}
        | {"split": "train" if case < CLASSES else "validation"}
        for case in range(CLASSES + 4)
    ]
    mil.records(write_rows(folder / "cases.csv", rows), folder / "records")
    return folder


@pytest.fixture(scope="module", params=["nested", "miml"])
def model(request, folder):
    small = {"nested": {"head_width": 8}, "miml": {"filters": 8}}[request.param]
    options = mil.TrainOptions(
        recipe="quick", model=request.param, epochs=1, batch_size=256, **small
    )
    mil.train(folder / "records", folder / request.param, options)
    return load_model(RunFolder(str(folder / request.param)))


def test_no_constant_or_tensor_of_the_graph_is_square(model):
    graph = trace_signatures(ScoringGraph(model, in_keras=True))[EXPLAIN].graph.as_graph_def(
        add_shapes=True
    )
    nodes = [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]
    shapes = [shape for node in nodes for shape in node.attr["_output_shapes"].list.shape]
    largest = max(math.prod(max(axis.size, 1) for axis in shape.dim) for shape in shapes)
    assert CLASSES <= largest < TOO_MANY


def test_a_case_of_every_class_is_not_asked_about_at_once(model, folder):
    predictor, sizes = run_predictor(model), []

    def measured(*request):
        batch = predictor.answer(*request)
        sizes.extend(len(batch) * np.size(output) for output in batch[0].values())
        return batch

    served = SimpleNamespace(card=model.card, answer=measured)
    bags = read_source(str(folder / "cases.csv")).bags
    assert sum(1 for _ in answers(served, bags, Detail.REGIONS)) == CLASSES + 4
    assert max(sizes) < TOO_MANY
