"""Built-in backbones, kept on disk once converted, so that a later command loads one at once."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.spec import BackboneSpec
from nested_mil_tf.storage.cache_folder import cache_folder
from tf_records.errors import InputError

# Raise it when the same weights would convert to another backbone. Copies of version 1 were made
# from weights that no checksum had been held to.
_CONVERSION_VERSION = 2


def converted_once(spec: BackboneSpec, size: int, convert: Callable[[], Backbone]) -> Backbone:
    """A copy that is missing, damaged or can't be written is done without."""
    key = hashlib.sha256(repr((spec.weights, spec.pixels, _CONVERSION_VERSION)).encode())
    stem = os.path.join(cache_folder(), "backbones", f"{spec.name}-{size}-{key.hexdigest()[:8]}")
    with suppress(InputError, OSError):
        backbone = Backbone.load(stem)
        if os.path.exists(f"{stem}.{backbone.fingerprint}"):
            return backbone
    backbone = convert()
    with suppress(InputError, OSError):
        backbone.save(stem)
        open(f"{stem}.{backbone.fingerprint}", "w").close()
    return backbone
