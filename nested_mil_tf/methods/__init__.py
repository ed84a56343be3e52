"""The methods, a folder each. Their designs import no TensorFlow, so that `--help` is quick."""

import importlib
from typing import TYPE_CHECKING

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.nested.config import NestedConfig

if TYPE_CHECKING:
    from nested_mil_tf.methods.base import Method

CONFIGS: dict[str, type[ModelConfig]] = {kind.method: kind for kind in (NestedConfig, MimlConfig)}


def method_named(name: str) -> "Method":
    return importlib.import_module(f"{__name__}.{name}.method").METHOD
