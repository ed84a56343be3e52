"""Predicting must not need memory that grows with the square of the number of classes."""

import math
from types import SimpleNamespace

import pytest

import nested_mil_tf as mil
from nested_mil_tf.inference.interface import EXPLAIN
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.predictor import Predictor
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
        {"bag_id": at, "label": f"c{at % CLASSES}", "a": at % 7, "b": at % 11}
        | {"split": "train" if at < CLASSES else "validation"}
        for at in range(CLASSES + 4)
    ]
    mil.records(write_rows(folder / "cases.csv", rows), folder / "records")
    return folder


@pytest.fixture(scope="module", params=["nested", "miml"])
def predictor(request, folder):
    small = {"nested": {"head_width": 8}, "miml": {"filters": 8}}[request.param]
    options = mil.TrainOptions(
        recipe="quick", model=request.param, epochs=1, batch_size=256, **small
    )
    mil.train(folder / "records", folder / request.param, options)
    return Predictor(load_model(RunFolder(str(folder / request.param))))


def test_no_constant_or_tensor_of_the_graph_is_square(predictor):
    graph = predictor.signature(EXPLAIN).graph.as_graph_def(add_shapes=True)
    nodes = [*graph.node, *(node for own in graph.library.function for node in own.node_def)]
    shapes = [shape for node in nodes for shape in node.attr["_output_shapes"].list.shape]
    largest = max(math.prod(max(axis.size, 1) for axis in shape.dim) for shape in shapes)
    assert CLASSES <= largest < TOO_MANY


def test_a_case_of_every_class_is_not_asked_about_at_once(predictor, folder):
    sizes = []

    def measured(*request):
        outputs = predictor.answer(*request)
        sizes.extend(output.size for output in outputs.values())
        return outputs

    served = SimpleNamespace(interface=predictor.interface, answer=measured)
    bags = read_source(str(folder / "cases.csv")).bags
    assert sum(1 for _ in answers(served, bags, explain=True)) == CLASSES + 4
    assert max(sizes) < TOO_MANY
