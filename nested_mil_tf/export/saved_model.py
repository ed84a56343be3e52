"""The SavedModel: writing it in TensorFlow Serving's numbered folders, and opening it."""

import os
import shlex
import tempfile
from dataclasses import asdict
from typing import Any

import tensorflow as tf

from nested_mil_tf.export.folder import (
    INTERFACE_FILE,
    check_destination,
    move_to_next_version,
    newest,
)
from nested_mil_tf.export.warm_up import write_warm_up
from nested_mil_tf.inference.interface import Interface
from nested_mil_tf.inference.model_files import holds_training_rows
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.signatures import Signatures
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.storage import FORMAT_VERSION, version_1
from tf_records import storage
from tf_records.errors import InputError

_WARM_UP_FILE = ("assets.extra", "tf_serving_warmup_requests")
# In a glob pattern, these do not match themselves.
_PATTERN_CHARACTERS = set("[\\") - {os.sep}


def check_shareable(run: RunFolder) -> None:
    if not holds_training_rows(run):
        return
    started = run.started()
    flags = {"records": started["records"]["paths"][-1], "run": f"{run.path.rstrip('/')}-new"}
    flags |= {name: started["options"][name] for name in started["asked"]}
    typed = [
        f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in flags.items()
    ]
    raise InputError(
        f"{run.path} was trained by an earlier release, whose models of columns hold training "
        "cases' rows and rare words. An export would give those away. Train it again, and export "
        f"the new run: nested-mil train {shlex.join(typed)}"
    )


def export_model(predictor: Predictor, folder: str) -> str:
    """Adds the next version to `folder`, and returns its path."""
    check_destination(folder)
    module = tf.Module()
    # Keras's own tracking can lose variables on the way into a SavedModel.
    module.weights = list(predictor.variables)
    signatures = {name: predictor.signature(name) for name in predictor.signature_names}
    with (
        storage.explained_failures(folder),
        storage.scratch(storage.join(folder, "new")) as building,
    ):
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, building, signatures, options)
        described = {"format_version": FORMAT_VERSION, **asdict(predictor.interface)}
        storage.write_json(storage.join(building, *INTERFACE_FILE), described)
        write_warm_up(predictor.interface, storage.join(building, *_WARM_UP_FILE))
        return move_to_next_version(building, folder)


class SavedPredictor(Signatures):
    """An export, from its own folder or as the newest in the folder above."""

    def __init__(self, folder: str) -> None:
        folder = newest(folder)
        path = storage.join(folder, *INTERFACE_FILE)
        if not storage.exists(path):
            raise InputError(
                f"{folder} holds no model exported by nested-mil. Give --saved_model the folder "
                "that `nested-mil export --out` wrote."
            )
        described = storage.read_json(path)
        version = described.pop("format_version")
        storage.check_format_version(path, version, FORMAT_VERSION)
        self.interface = Interface.from_json(
            version_1.interface(described) if version == 1 else described
        )
        try:
            self._loaded = _load(folder)
        except (OSError, IndexError, tf.errors.OpError) as error:
            raise storage.damaged(folder, str(error).strip().partition("\n")[0]) from error

    def signature(self, name: str) -> tf.types.experimental.ConcreteFunction:
        return self._loaded.signatures[name]


def _load(folder: str) -> Any:
    """TensorFlow's RestoreV2 looks for the weights with their path as a glob pattern, and then
    opens that same text as a path. So escaping can't help, and such a folder is copied."""
    if _PATTERN_CHARACTERS.isdisjoint(folder):
        return tf.saved_model.load(folder)
    with tempfile.TemporaryDirectory() as plain:
        for path in storage.files_under(folder):
            copy = plain + path.removeprefix(folder.rstrip("/" + os.sep))
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            tf.io.gfile.copy(path, copy)
        return tf.saved_model.load(plain)
