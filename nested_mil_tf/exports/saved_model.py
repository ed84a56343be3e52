"""The SavedModel: writing it in TensorFlow Serving's numbered folders, and opening it."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nested_mil_tf.config import Precision
from nested_mil_tf.exports.folder import (
    check_destination,
    draft_folder,
    move_to_next_version,
    newest_export,
)
from nested_mil_tf.exports.requests import request_for
from nested_mil_tf.exports.serving_graph import ANSWER, DESCRIBE, EXPLAIN, trace_signatures
from nested_mil_tf.exports.warm_up import write_warm_up
from nested_mil_tf.inference.model import Model
from nested_mil_tf.inference.model_card import read_card
from nested_mil_tf.inference.outputs import split_by_case
from nested_mil_tf.inference.run_predictor import check_precision
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.inference.scoring_graph import ScoringGraph
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.storage.migrations.saved_model_outputs import current_outputs
from nested_mil_tf.tasks.base import Answer
from nested_mil_tf.train_loop.machine import describe_device
from tf_records import storage
from tf_records.bag import Bag
from tf_records.errors import InputError

_CARD_FILE = ("assets.extra", "nested_mil.json")
_WARM_UP_FILE = ("assets.extra", "tf_serving_warmup_requests")
# In a glob pattern, these do not match themselves.
_PATTERN_CHARACTERS = set("[\\") - {os.sep}


def check_shareable(model: Model, run: RunFolder) -> None:
    """Refuses to export a model whose weights hold training data, as an earlier release's may.

    The message gives the `train` command that makes a new run with the same options.
    """
    if not any(target.holds_training_rows for target in model.targets):
        return
    settings = run.settings()
    first_target = settings.targets[0]
    options = {"records": settings.records.paths[-1], "run": f"{run.path.rstrip('/')}-new"}
    options |= {name: first_target.options[name] for name in first_target.asked}
    words = []
    for name, value in options.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        words.append(f"--{name}={text}")
    raise InputError(
        f"{run.path} was trained by an earlier release, whose models of columns hold training "
        "cases' rows and rare words. An export would give those away. Train it again, and export "
        f"the new run: nested-mil train {shlex.join(words)}"
    )


def export_saved_model(model: Model, folder: str, precision: Precision = "float32") -> str:
    """Adds the next version to `folder`, and returns its path. `precision` is the backbones'."""
    check_destination(folder)
    check_precision(model, precision)
    graph = ScoringGraph(model, precision, in_keras=True)
    module = tf.Module()
    # Keras's own tracking can lose variables on the way into a SavedModel. This also builds the
    # frozen backbones, which would never be given their weights if a trace built them.
    module.weights = graph.variables
    signatures = trace_signatures(graph)
    with draft_folder(folder) as draft:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, draft, signatures, options)
        stored_card = {"format_version": FORMAT_VERSION, **storage.to_json(model.card)}
        storage.write_json(storage.join(draft, *_CARD_FILE), stored_card)
        write_warm_up(model.card, storage.join(draft, *_WARM_UP_FILE))
        return move_to_next_version(draft, folder)


class LoadedSavedModel:
    """A SavedModel of any release, which answers as a `Predictor` does."""

    def __init__(self, folder: str) -> None:
        """Opens the export in `folder`, or the newest version there."""
        folder = newest_export(folder)
        path = storage.join(folder, *_CARD_FILE)
        if not storage.exists(path):
            raise InputError(
                f"{folder} holds no model exported by nested-mil. Give --saved_model the folder "
                "that `nested-mil export --out` wrote."
            )
        stored_card = storage.read_json(path)
        self._version = stored_card["format_version"]
        self.card = read_card(stored_card, self._version, path)
        try:
            self._loaded = _load(folder)
        except (OSError, IndexError, tf.errors.OpError) as error:
            first_line = str(error).strip().partition("\n")[0]
            raise storage.damaged(folder, first_line) from error

    def answer(self, bags: Sequence[Bag], detail: Detail) -> list[Answer]:
        """Returns an answer for each of a batch of cases.

        One signature serves both `Detail.EFFECTS` and `Detail.REGIONS`, and gives all of the
        latter.
        """
        if detail is not Detail.ANSWER:
            signature = EXPLAIN
        elif self.card.gives_fingerprints:
            signature = DESCRIBE
        else:
            signature = ANSWER
        tensors = self._loaded.signatures[signature](**request_for(bags, self.card))
        outputs = {name: tensor.numpy() for name, tensor in tensors.items()}
        instance_counts = np.array([len(bag.instance_sub_bags) for bag in bags])
        return list(split_by_case(current_outputs(outputs, self._version, instance_counts)))

    def describe_device(self) -> str:
        return describe_device()


def _load(folder: str) -> Any:
    """Loads a SavedModel from a folder of any name.

    TensorFlow's RestoreV2 looks for the weights with their path as a glob pattern, and then opens
    that same text as a path. So escaping can't help, and a folder with such a name is copied.
    """
    if _PATTERN_CHARACTERS.isdisjoint(folder):
        return tf.saved_model.load(folder)
    with tempfile.TemporaryDirectory() as plain_folder:
        for path in storage.files_under(folder):
            copy = plain_folder + path.removeprefix(folder.rstrip("/" + os.sep))
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            tf.io.gfile.copy(path, copy)
        return tf.saved_model.load(plain_folder)
