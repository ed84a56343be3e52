"""An export is searched, as a stranger could search it, for the cases that it was trained on."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import nested_mil_tf as mil
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import write_rows

CASES, WIDTH = 40, 200


def arrays_in(export):
    """Every constant of every graph, and every variable."""
    saved = saved_model_pb2.SavedModel.FromString(Path(export, "saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for own in graph.library.function for node in own.node_def)]
    constants = [tf.make_ndarray(node.attr["value"].tensor) for node in nodes if node.op == "Const"]
    reader = tf.train.load_checkpoint(f"{export}/variables/variables")
    return [*constants, *map(reader.get_tensor, reader.get_variable_to_shape_map())]


def closest(rows, arrays):
    """The largest cosine of a row with the start or the end of any row or column of an array."""
    width, matrices = rows.shape[1], [a for a in arrays if np.ndim(a) == 2 and a.dtype.kind == "f"]
    lines = [own for matrix in matrices for own in (matrix, matrix.T) if own.shape[1] >= width]
    found = np.vstack([own[:, part] for own in lines for part in (np.s_[:width], np.s_[-width:])])
    return np.abs(unit(rows) @ unit(found).T).max()


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("leaks"), np.random.default_rng(0)
    vectors = random.normal(size=(CASES, WIDTH)).round(3)
    cells = {f"x{at}": random.uniform(1, 9, CASES).round(2) for at in range(8)}
    rows = [
        {
            "bag_id": case,
            "label": "ab"[int(cells["x0"][case] > random.normal(5, 2))],
            "split": "train",
        }
        | {name: column[case] for name, column in cells.items()}
        | {f"f{at}": value for at, value in enumerate(vectors[case])}
        for case in range(CASES)
    ]
    reading = mil.SourceOptions(input_columns=tuple(cells))
    mil.records(write_rows(folder / "cases.csv", rows), folder / "records", reading)
    mil.train(folder / "records", folder / "run", mil.TrainOptions(recipe="quick", epochs=2))
    model = load_model(RunFolder(str(folder / "run")))
    typed = np.column_stack(list(cells.values())).astype(str)
    return model, vectors, typed, arrays_in(mil.export(folder / "run", folder / "export"))


def test_no_array_holds_a_cases_columns(exported):
    model, _, typed, arrays = exported
    encoder = model.stack.experts.encoder
    assert closest(encoder.features(encoder.read(typed.astype(object))), arrays) < 0.95


def test_no_array_holds_a_cases_features(exported):
    _, vectors, _, arrays = exported
    assert closest((vectors - vectors.mean(axis=0)) / vectors.std(axis=0), arrays) < 0.8


def test_no_axes_span_the_cases(exported):
    model, vectors, _, arrays = exported
    axes = model.familiarity.axes
    assert any(np.array_equal(axes[:, : own.shape[1]], own) for own in arrays if np.ndim(own) == 2)
    standard = unit((vectors - vectors.mean(axis=0)) / vectors.std(axis=0))
    assert np.square(standard @ axes).sum(axis=1).max() < 0.95
