"""The methods, a folder each. Their configs import little, so that `--help` is quick.

A method's folder has a config.py with its settings, and a method.py whose `METHOD` answers all
that base.py lets shared code ask. It imports TensorFlow only when it is asked for a Keras network.
"""

import importlib
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.nested.config import NestedConfig
from tf_records import storage

if TYPE_CHECKING:
    from nested_mil_tf.methods.base import Method

CONFIGS: dict[str, type[ModelConfig]] = {
    config_type.method: config_type for config_type in (NestedConfig, MimlConfig)
}
"""Each method's type of config, by the name that --model takes, which is also its folder's."""


def method_named(name: str) -> "Method":
    """Returns the method with this key in `CONFIGS`."""
    return importlib.import_module(f"{__name__}.{name}.method").METHOD


def read_config(method: str, stored_fields: Mapping[str, Any], path: str) -> ModelConfig:
    """Returns the config that `storage.to_json` stored, or raises that `path` is damaged."""
    if method not in CONFIGS:
        raise storage.damaged(path, f"there is no method {method!r}")
    values = dict(stored_fields)
    # A caller in Python may have written 1 for True, and the config stored that as it was.
    for field in fields(CONFIGS[method]):
        if field.type is bool and field.name in values:
            values[field.name] = bool(values[field.name])
    return storage.from_json(values, CONFIGS[method], path)
