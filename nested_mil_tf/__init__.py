"""The nested multi-instance network and MIML-FCN+. Only the names here are public."""

from nested_mil_tf.api.commands import (
    audit,
    compare,
    embed,
    evaluate,
    experiment,
    export,
    forget,
    history,
    inspect,
    predict,
    records,
    render,
    train,
)
from nested_mil_tf.api.demo import demo
from nested_mil_tf.api.loaded import LoadedModel, fit, load
from nested_mil_tf.options import TrainOptions
from tf_records.errors import InputError
from tf_records.sources import SourceOptions

__all__ = [
    "InputError",
    "LoadedModel",
    "SourceOptions",
    "TrainOptions",
    "audit",
    "compare",
    "demo",
    "embed",
    "evaluate",
    "experiment",
    "export",
    "fit",
    "forget",
    "history",
    "inspect",
    "load",
    "predict",
    "records",
    "render",
    "train",
]
