"""Embeds the classes' names or descriptions as directions among a backbone's photo embeddings."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nested_mil_tf.backbones.spec import BackboneSpec
from nested_mil_tf.storage import cache_folder
from tf_records import storage
from tf_records.errors import InputError
from tf_records.schema import TargetSpec

_BETWEEN_WORDS_OF_A_NAME = re.compile(r"_|(?<=[a-z])(?=[A-Z])")


def class_vectors(backbone: BackboneSpec, target: TargetSpec) -> np.ndarray:
    """Returns an embedding of length 1 for each class, [classes, width].

    A photo of a class embeds near that class's vector. The backbone must have `embed_texts`.
    """
    captions = [
        _caption(name, target.class_descriptions.get(name, name)) for name in target.classes
    ]
    vectors = _embed_with_cache(backbone, captions)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _caption(name: str, description: str) -> str:
    """Returns the text to embed for a class: "a photo of broken glass." for `broken_glass`.

    If the user described the class, that description is used as it is, since it may be in another
    language. A class without one has its name as its `description`.
    """
    if description != name:
        return description
    return f"a photo of {_BETWEEN_WORDS_OF_A_NAME.sub(' ', name)}."


def _embed_with_cache(backbone: BackboneSpec, texts: Sequence[str]) -> np.ndarray:
    """Returns float32 [texts, width]. A damaged or read-only cache only costs time."""
    assert backbone.embed_texts
    digest = hashlib.sha256(json.dumps([backbone.name, texts]).encode()).hexdigest()[:24]
    path = storage.join(cache_folder(), "texts", f"{digest}.safetensors")
    with suppress(InputError):
        if storage.exists(path):
            return storage.read_arrays(path)["vectors"]
    vectors = backbone.embed_texts(texts).astype(np.float32)
    with suppress(InputError):
        storage.write_arrays(path, {"vectors": vectors})
    return vectors
