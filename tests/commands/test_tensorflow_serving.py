"""What TensorFlow Serving would send to an export: the warm-up request, and the manual's JSON."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.framework.tensor_pb2 import TensorProto

from nested_mil_tf.exports.serving_graph import trace_signatures
from nested_mil_tf.exports.warm_up import write_warm_up
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import STORED, manual_example
from tf_records.schema import Column


def fields(message, number):
    """Returns the values of a serialised protocol buffer's field with this number."""
    return [f.data for f in UnknownFieldSet(Empty.FromString(message)) if f.field_number == number]


def warm_up_request(path):
    """Follows PredictionLog.predict_log.request to its model_spec.signature_name and inputs."""
    (log,) = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    (request,) = fields(*fields(log, 6), 1)
    (signature,) = fields(*fields(request, 1), 3)
    inputs = {
        fields(entry, 1)[0].decode(): tf.make_ndarray(TensorProto.FromString(*fields(entry, 2)))
        for entry in fields(request, 2)
    }
    return signature.decode(), {name: tf.constant(value) for name, value in inputs.items()}


@pytest.fixture(scope="module")
def signatures(nested):
    return tf.saved_model.load(str(nested.export / "1")).signatures


def test_an_exports_warm_up_request_decodes_a_photo_of_every_view(nested, signatures):
    name, inputs = warm_up_request(nested.export / "1/assets.extra/tf_serving_warmup_requests")
    answer = signatures[name](**inputs)
    assert name == "serving_default"
    assert inputs["sub_bags"].numpy().tolist() == [[b"front", b"side"]]
    assert (answer["status"].numpy()[0], answer["photos_used"].numpy()[0]) == (b"ok", 2)


@pytest.mark.parametrize("stored", ["vectors", "proposals"])
def test_other_kinds_of_model_answer_their_warm_up_request(tmp_path, stored):
    model = load_model(RunFolder(str(STORED / "v1" / stored / "run")))
    write_warm_up(model.card, str(tmp_path / "requests"))
    name, inputs = warm_up_request(tmp_path / "requests")
    answer = trace_signatures(ScoringGraph(model, in_keras=True))[name](**inputs)
    assert answer["photos_used"].numpy().tolist() == [len(model.card.sub_bags)]
    assert np.isfinite(answer["probabilities"]).all()


def test_the_columns_are_sent_blank(tmp_path):
    columns = tuple(Column(name, "text") for name in "abc")
    card = ModelCard((), "nested", input="photos", sub_bags=("front", "side"), columns=columns)
    write_warm_up(card, str(tmp_path / "requests"))
    assert warm_up_request(tmp_path / "requests")[1]["columns"].numpy().tolist() == [[b""] * 3]


def test_the_manuals_rest_request(nested, signatures, tmp_path, monkeypatch, capsys):
    def plain(value):
        return value.decode() if isinstance(value, bytes) else value.tolist()

    def serve(request):
        """Serving's row format: an object a case, whose values are stacked by name."""
        assert request.full_url.endswith("/v1/models/claims:predict")
        cases = json.loads(
            request.data,
            object_hook=lambda o: base64.b64decode(o["b64"]) if set(o) == {"b64"} else o,
        )["instances"]
        inputs = {name: tf.constant([case[name] for case in cases]) for name in cases[0]}
        outputs = signatures["serving_default"](**inputs)
        rows = [
            {name: outputs[name][case].numpy() for name in outputs} for case in range(len(cases))
        ]
        return io.StringIO(json.dumps({"predictions": rows}, default=plain))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("urllib.request.urlopen", serve)
    shutil.copy(nested.source.parent / "2_0.png", "front.jpg")
    shutil.copy(nested.source.parent / "2_1.png", "side.jpg")
    exec(manual_example("docs/serving.md", "python", "b64"), {})
    assert capsys.readouterr().out.split()[:3] == ["blue", "ok", "2"]
