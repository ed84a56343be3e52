"""An export is searched, as a stranger could search it, for the cases that it was trained on."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import nested_mil_tf as mil
from tests.commands.samples import only_model, write_rows

CASES, WIDTH = 40, 200


def arrays_in(export):
    """Returns every constant of every graph, and every variable."""
    saved = saved_model_pb2.SavedModel.FromString(Path(export, "saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    nodes = [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]
    constants = [tf.make_ndarray(node.attr["value"].tensor) for node in nodes if node.op == "Const"]
    reader = tf.train.load_checkpoint(f"{export}/variables/variables")
    return [*constants, *map(reader.get_tensor, reader.get_variable_to_shape_map())]


def closest(rows, arrays):
    """Returns the largest cosine of a row with the start or end of any array's row or column."""
    width = rows.shape[1]
    candidates = []
    for array in arrays:
        if np.ndim(array) != 2 or array.dtype.kind != "f":
            continue
        for matrix in (array, array.T):
            if matrix.shape[1] >= width:
                candidates += [matrix[:, :width], matrix[:, -width:]]
    return np.abs(unit(rows) @ unit(np.vstack(candidates)).T).max()


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Returns a model, its training cases' vectors and cells, and the arrays in its export."""
    folder, random = tmp_path_factory.mktemp("leaks"), np.random.default_rng(0)
    vectors = random.normal(size=(CASES, WIDTH)).round(3)
    cells = {f"x{number}": random.uniform(1, 9, CASES).round(2) for number in range(8)}
    rows = [
        {
            "bag_id": case,
            "label": "ab"[int(cells["x0"][case] > random.normal(5, 2))],
            "split": "train",
        }
        | {name: column[case] for name, column in cells.items()}
        | {f"f{number}": value for number, value in enumerate(vectors[case])}
        for case in range(CASES)
    ]
    reading = mil.SourceOptions(input_columns=tuple(cells))
    mil.records(write_rows(folder / "cases.csv", rows), folder / "records", reading)
    mil.train(folder / "records", folder / "run", mil.TrainOptions(recipe="quick", epochs=2))
    model = only_model(folder / "run")
    typed = np.column_stack(list(cells.values())).astype(str)
    arrays = arrays_in(mil.export(folder / "run", folder / "export"))
    standardised = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)
    return SimpleNamespace(model=model, vectors=standardised, cells=typed, arrays=arrays)


def test_no_array_holds_a_cases_columns(exported):
    encoder = exported.model.stack.experts.encoder
    features = encoder.features(encoder.read(exported.cells.astype(object)))
    assert closest(features, exported.arrays) < 0.95


def test_no_array_holds_a_cases_features(exported):
    assert closest(exported.vectors, exported.arrays) < 0.8


def test_no_axes_span_the_cases(exported):
    axes = exported.model.out_of_distribution.axes
    matrices = [array for array in exported.arrays if np.ndim(array) == 2]
    assert any(np.array_equal(axes[:, : matrix.shape[1]], matrix) for matrix in matrices)
    assert np.square(unit(exported.vectors) @ axes).sum(axis=1).max() < 0.95
