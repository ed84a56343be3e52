"""`parts` gives the papers' networks as Keras models, and records as their data sets."""

import copy

import keras
import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf import parts
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands import samples
from tests.nested_mil_tf.builders import noise_pixels, randomise
from tf_records.records import Records

VIEWS = ("front", "side")
CLASSES = ("red", "green", "blue")  # Not the records' order.


def tiny_backbone():
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3, activation="relu")]
    return keras.Sequential([keras.Input((16, 16, 3)), *layers])


def tiny_network(**settings):
    return parts.nested_network(tiny_backbone(), VIEWS, CLASSES, head_width=0, **settings)


def saved_and_loaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def scores_of(model, dataset):
    return np.concatenate([model(inputs) for inputs, _ in dataset])


def test_a_configurations_graph_is_figure_1_with_only_its_towers(tmp_path):
    backbone = tiny_backbone()
    network = parts.nested_network(backbone, VIEWS, CLASSES, head_width=0)
    randomise(network.head.trainable_variables)
    randomise(network.towers["front"].trainable_variables)
    photos, slots = noise_pixels(2, 16), np.array([[[-1, -1, -1], [0, 1, 1]]], np.int32)
    embeddings = np.mean(backbone(photos), axis=(1, 2))
    kernel, bias = network.head.get_weights()
    expected = embeddings[[0, 1, 1]].mean(axis=0) @ kernel[4:] + bias

    graph = network.graph(["side"])
    assert graph is network.graph_for(slots)
    assert network.towers["front"] not in graph.layers
    network.towers["side"].blocks[0].trainable = False
    loaded = saved_and_loaded(network.graph(), tmp_path)
    assert len(loaded.trainable_variables) == 4
    for model in (graph, network.graph(), loaded):
        np.testing.assert_allclose(model((photos, slots))[0], expected, atol=1e-5)


class OwnLayer(keras.layers.Dense):
    """Keras does not know it by name."""


def test_a_backbone_may_have_a_lambda_and_a_layer_of_ones_own(tmp_path):
    pixels = keras.Input((None, None, 3))
    maps = OwnLayer(4)(keras.layers.Lambda(lambda values: values / 255)(pixels) - 0.5)
    network = parts.nested_network(keras.Model(pixels, maps), VIEWS, CLASSES, image_size=16)
    inputs = noise_pixels(2, 16), np.array([[[0], [1]]], np.int32)
    assert len({id(variable) for variable in network.graph().trainable_variables}) == 8
    network.graph().save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(
        tmp_path / "own.keras", {"OwnLayer": OwnLayer}, safe_mode=False
    )
    np.testing.assert_array_equal(loaded(inputs), network.graph()(inputs))


def test_a_data_set_draws_anew_for_training_and_keeps_the_order_of_a_test(nested):
    network = tiny_network()
    records = Records(str(nested.records))
    train = parts.dataset(nested.records, network, slots=[3, 2], fill="random", batch_size=8)
    first, second = (list(train.as_numpy_iterator()) for _ in range(2))
    assert len(first) == len(second) == len(train)
    assert sum(len(labels) for _, labels in first) == len(records.labelled("train"))
    assert [labels.tolist() for _, labels in first] != [labels.tolist() for _, labels in second]
    filled = {tuple(map(tuple, np.unique((slots >= 0).sum(2), axis=0))) for (_, slots), _ in first}
    assert filled == {((3, 0),), ((3, 2),)}

    test_bags = records.labelled("test")
    (((photos, slots), labels),) = parts.dataset(nested.records, network, "test")
    np.testing.assert_array_equal((slots.numpy() >= 0).sum(axis=2), records.counts[test_bags])
    colours = photos.numpy()[slots[:, 0, 0]].mean(axis=(1, 2))
    np.testing.assert_array_equal(colours.argmax(axis=1), np.argmax(labels, axis=1))


@pytest.mark.slow
def test_a_data_set_solves_for_neutral_instances_while_keras_fits(nested):
    network = tiny_network(towers="shared")
    train = parts.dataset(nested.records, network, slots=[3, 1], fill="optimization")
    network.adapt(train)
    assert all(np.min(slots[:, 0]) >= 0 for (_, slots), _ in train)
    model = network.graph()
    model.compile(keras.optimizers.Adam(0.01), keras.losses.CategoricalCrossentropy(True))
    losses = model.fit(train, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


@pytest.mark.slow
def test_the_manuals_nested_network_learns(nested, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = samples.manual_example("docs/networks.md", "python", "parts.nested_network")
    made = {}
    exec(code.replace('"records"', repr(str(nested.records))), made)
    test = parts.dataset(nested.records, made["network"], "test")
    assert keras.saving.load_model("nested.keras").evaluate(test, verbose=0)[1] > 0.9


def test_the_slack_stream_pools_the_regions_on_a_labels_boxes(miml, tmp_path):
    network = parts.miml_network("small_cnn", CLASSES, image_size=64, privileged="boxes", filters=8)
    train = parts.dataset(miml.records, network, privileged=True)
    network.adapt(train)
    _, labels, (instances, present, on_box), has_boxes = next(train.as_numpy_iterator())
    assert has_boxes.all()
    np.testing.assert_array_equal(on_box.any(axis=1), labels > 0)

    slack = saved_and_loaded(network.slack_stream, tmp_path)
    scores = np.asarray(network.slack_stream.layers[2](instances, present))
    means = (scores * on_box).sum(axis=1) / np.maximum(on_box.sum(axis=1), 1)
    expected = np.where(labels, means, scores.max(axis=1))
    np.testing.assert_allclose(slack((instances, present, on_box)), expected, atol=1e-5)


@pytest.mark.slow
def test_a_slack_stream_takes_captions(miml, tmp_path):
    settings = {"privileged": "captions", "caption_encoder": samples.word_vectors(tmp_path / "w")}
    network = parts.miml_network("small_cnn", CLASSES, image_size=64, neighbours=2, **settings)
    _, labels, captions, _ = next(iter(parts.dataset(miml.records, network, privileged=True)))
    assert captions[0].shape == (len(labels), 1, 4)
    assert network.slack_stream(captions).shape == labels.shape


def assert_answers_as_the_run(model, network, made, folder):
    """The network's scores, once calibrated, must be the run's probabilities."""
    scores = scores_of(
        saved_and_loaded(model, folder), parts.dataset(made.records, network, "test")
    )
    records = Records(str(made.records))
    calibration = load_model(RunFolder(str(made.run))).targets[0].calibration
    estimates = calibration.estimates(
        scores, error_cues_from(records.counts[records.labelled("test")])
    )
    by_id = {row["bag_id"]: row for row in samples.read_rows(made.predictions)}
    rows = [by_id[records.entries[bag].id] for bag in records.labelled("test")]
    expected = [[float(row[f"p_{name}"]) for name in network.classes] for row in rows]
    np.testing.assert_allclose(estimates, expected, atol=2e-3)


def test_a_runs_nested_network_answers_as_the_run(nested, tmp_path):
    network = parts.load_network(nested.run)
    assert_answers_as_the_run(network.graph(), network, nested, tmp_path)


@pytest.mark.parametrize("name", ["miml", "vectors"])
def test_a_runs_loss_stream_answers_as_the_run(name, request, tmp_path):
    made = request.getfixturevalue(name)
    network = parts.load_network(made.run)
    assert_answers_as_the_run(network.loss_stream, network, made, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("towers", ["separate", "individual"])
def test_a_runs_fine_tuned_towers_take_photos(nested, tmp_path, towers):
    options = {"backbone": "small_cnn", "image_size": 16, "epochs": 4, "fill": "masked"}
    options = mil.TrainOptions(recipe="paper", towers=towers, precision="float32", **options)
    made = copy.copy(nested)
    made.run, made.predictions = tmp_path / "run", tmp_path / "predictions.csv"
    mil.train(made.records, made.run, options)
    mil.predict(made.source, made.predictions, run=made.run)
    network = parts.load_network(made.run)
    assert network.graph().inputs[0].shape == (None, 16, 16, 3)
    assert_answers_as_the_run(network.graph(), network, made, tmp_path)


def test_mistakes_are_refused_by_name(nested, vectors):
    network = tiny_network(pooling="max")
    reversed_views = parts.nested_network(tiny_backbone(), VIEWS[::-1], CLASSES)
    of_vectors = parts.miml_network(5, parts.describe(vectors.records).classes, filters=4)
    mistakes = {
        "classes=3": lambda: parts.nested_network(tiny_backbone(), VIEWS, 3),
        "pooling=sum": lambda: tiny_network(pooling="sum"),
        "no view 'top'": lambda: network.graph(["top"]),
        "same order": lambda: parts.dataset(nested.records, reversed_views),
        "vectors of width 5": lambda: parts.dataset(vectors.records, network),
        "pooling='mean'": lambda: parts.dataset(nested.records, network, fill="optimization"),
        "list of 2 numbers": lambda: parts.dataset(nested.records, network, slots=3),
        "fill='random'": lambda: parts.dataset(vectors.records, of_vectors, fill="random"),
        "needs a slack stream": lambda: parts.dataset(vectors.records, of_vectors, privileged=True),
        "for photos": lambda: parts.miml_network(5, CLASSES, privileged="boxes"),
        "member=1": lambda: parts.load_network(nested.run, member=1),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(mil.InputError, match=message):
            mistake()
