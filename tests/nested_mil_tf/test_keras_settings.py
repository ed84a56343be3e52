import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import pytest

from nested_mil_tf.keras_settings import default_keras_settings
from tests.nested_mil_tf.builders import small_cnn
from tf_records.errors import InputError

UNUSUAL = {
    "backend": "torch",
    "floatx": "float16",
    "image_data_format": "channels_first",
    "epsilon": 0.1,
    "nnx_enabled": True,
}
PROGRAM = """
import json, os, sys
from nested_mil_tf.backbones import catalogue
from nested_mil_tf.keras_settings import default_keras_settings

catalogue.spec_for("dinov2_small")
with default_keras_settings():
    pass
assert not {"keras", "tensorflow"} & set(sys.modules)
exec(sys.argv[1])

def settings():
    names = "backend", "floatx", "image_data_format", "epsilon"
    found = [getattr(keras.config, name)() for name in names]
    return [*found, keras.config.dtype_policy().name, os.environ.get("KERAS_BACKEND")]

with default_keras_settings():
    import tensorflow
    import keras
    inside, backbone = settings(), catalogue.load_backbone("small_cnn", int(sys.argv[2]))
print(json.dumps({"inside": inside, "after": settings(), "fingerprint": backbone.fingerprint}))
"""
DEFAULTS = ["tensorflow", "float32", "channels_last", 1e-7, "float32", "tensorflow"]


def run_program(home, keras_json, first="", **variables):
    if keras_json:
        (home / "keras.json").write_text(json.dumps(keras_json))
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("KERAS")}
    return subprocess.run(
        [sys.executable, "-c", PROGRAM, first, str(small_cnn().image_size)],
        env={**inherited, "KERAS_HOME": str(home), **variables},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


def printed(finished):
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


@pytest.mark.slow
def test_the_users_keras_json_changes_nothing_and_is_not_changed(tmp_path):
    assert printed(run_program(tmp_path, UNUSUAL)) == {
        "inside": DEFAULTS,
        "after": ["tensorflow", "float16", "channels_first", 0.1, "float16", None],
        "fingerprint": small_cnn().fingerprint,
    }
    assert json.loads((tmp_path / "keras.json").read_text()) == UNUSUAL


@pytest.mark.slow
def test_the_users_backend_variable_is_overruled_and_put_back(tmp_path):
    found = printed(run_program(tmp_path, None, KERAS_BACKEND="jax"))
    assert (found["inside"], found["after"][-1]) == (DEFAULTS, "jax")


@pytest.mark.slow
def test_an_earlier_import_that_found_no_backend_does_no_harm(tmp_path):
    first = "sys.modules['openvino'] = None; import tensorflow; assert 'keras' not in sys.modules"
    found = printed(run_program(tmp_path, {"backend": "openvino"}, first))
    assert (found["inside"], found["fingerprint"]) == (DEFAULTS, small_cnn().fingerprint)


@pytest.mark.slow
def test_a_keras_json_that_keras_refuses_is_named(tmp_path):
    last_line = run_program(tmp_path, {"floatx": "float8"}).stderr.splitlines()[-1]
    assert all(part in last_line for part in ("InputError", "float8", str(tmp_path)))


def test_the_callers_policy_returns_after_an_error():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        with pytest.raises(KeyError), default_keras_settings():
            assert keras.layers.Dense(1).compute_dtype == "float32"
            raise KeyError
        assert keras.config.dtype_policy().name == "mixed_float16"
    finally:
        keras.config.set_dtype_policy("float32")


def test_keras_already_on_another_backend_is_refused(monkeypatch):
    monkeypatch.setattr(keras.config, "backend", lambda: "torch")
    before = dict(os.environ)
    with (
        pytest.raises(InputError, match=r"torch.*KERAS_BACKEND=tensorflow"),
        default_keras_settings(),
    ):
        pass
    assert dict(os.environ) == before
