"""Stand-ins for the libraries that a light install lacks. Each imports its library on first use.

A module that must import without them begins:

    from __future__ import annotations

    from nested_mil_tf.lazy_imports import tf

It may then name `tf` in annotations and inside functions, but not in a base class, a decorator, a
default value or a constant, since those are evaluated when the module is imported.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from nested_mil_tf.keras_settings import default_keras_settings

__all__ = ["optimize", "sklearn_metrics", "special", "stats", "tf"]


class _LazyModule:
    """Forwards attribute lookups to the module of this name, which the first lookup imports."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, attribute: str) -> Any:
        # Tools such as pytest and `inspect` probe every global for private attributes.
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        if self._module_name == "tensorflow" and "tensorflow" not in sys.modules:
            # This imports it quietly and with the right Keras backend, or says how to install it.
            with default_keras_settings():
                importlib.import_module("tensorflow")
        return getattr(importlib.import_module(self._module_name), attribute)


if TYPE_CHECKING:
    import tensorflow as tf
    from scipy import optimize, special, stats
    from sklearn import metrics as sklearn_metrics
else:
    tf = _LazyModule("tensorflow")
    optimize = _LazyModule("scipy.optimize")
    special = _LazyModule("scipy.special")
    stats = _LazyModule("scipy.stats")
    sklearn_metrics = _LazyModule("sklearn.metrics")
