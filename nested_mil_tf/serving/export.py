"""The SavedModel: writing it in TensorFlow Serving's numbered folders, and opening it."""

from dataclasses import asdict

import tensorflow as tf

from nested_mil_tf.serving.interface import Interface
from nested_mil_tf.serving.predictor import Predictor
from nested_mil_tf.stored import FORMAT_VERSION, version_1
from tf_records import storage
from tf_records.errors import InputError

_GRAPH_FILE = "saved_model.pb"
_INTERFACE_FILE = ("assets.extra", "nested_mil.json")


def export_model(predictor: Predictor, folder: str) -> str:
    """Adds the next version to `folder`, and returns its path."""
    if _GRAPH_FILE in storage.names_in(folder):
        raise InputError(f"{folder} is itself a SavedModel. Give --out the folder above it.")
    path = storage.join(folder, str(max(_versions(folder), default=0) + 1))
    module = tf.Module()
    # Keras's own tracking can lose variables on the way into a SavedModel.
    module.weights = list(predictor.variables)
    signatures = {name: predictor.signature(name) for name in predictor.signature_names}
    with storage.whole_or_nothing(path) as building:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, building, signatures, options)
        described = {"format_version": FORMAT_VERSION, **asdict(predictor.interface)}
        storage.write_json(storage.join(building, *_INTERFACE_FILE), described)
    return path


class SavedPredictor:
    """An export, from its own folder or as the newest in the folder above."""

    def __init__(self, folder: str) -> None:
        if _GRAPH_FILE not in storage.names_in(folder) and (versions := _versions(folder)):
            folder = storage.join(folder, str(max(versions)))
        path = storage.join(folder, *_INTERFACE_FILE)
        if not storage.exists(path):
            raise InputError(
                f"{folder} holds no model exported by nested-mil. Give --saved_model the folder "
                "that `nested-mil export --out` wrote."
            )
        described = storage.read_json(path)
        version = described.pop("format_version")
        storage.check_format_version(path, version, FORMAT_VERSION)
        self.interface = Interface(**version_1.interface(described) if version == 1 else described)
        try:
            self._loaded = tf.saved_model.load(folder)
        except (OSError, IndexError, tf.errors.OpError) as error:
            raise storage.damaged(folder, str(error).strip().partition("\n")[0]) from error

    def signature(self, name: str) -> tf.types.experimental.ConcreteFunction:
        return self._loaded.signatures[name]


def _versions(folder: str) -> list[int]:
    return [int(name) for name in storage.names_in(folder) if name.isdecimal()]
