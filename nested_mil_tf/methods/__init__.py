"""The methods, a folder each. Their designs import no TensorFlow, so that `--help` is quick."""

import importlib
from typing import TYPE_CHECKING

from nested_mil_tf.design import Design
from nested_mil_tf.methods.miml.design import MimlDesign
from nested_mil_tf.methods.nested.design import NestedDesign

if TYPE_CHECKING:
    from nested_mil_tf.methods.base import Method

DESIGNS: dict[str, type[Design]] = {kind.method: kind for kind in (NestedDesign, MimlDesign)}


def method_named(name: str) -> "Method":
    return importlib.import_module(f"{__name__}.{name}.method").METHOD
