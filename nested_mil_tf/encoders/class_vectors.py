"""Each class's name or description as a direction among a backbone's embeddings."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nested_mil_tf.backbones.spec import BackboneSpec
from nested_mil_tf.storage.cache_folder import cache_folder
from tf_records import storage
from tf_records.errors import InputError
from tf_records.schema import Description


def class_vectors(backbone: BackboneSpec, data: Description) -> np.ndarray:
    """[classes, width], each of length 1."""
    texts = [_caption(name, data.class_descriptions.get(name, name)) for name in data.classes]
    vectors = _embedded(backbone, texts)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _caption(name: str, description: str) -> str:
    """A description may be in another language, so it stays as it is."""
    words = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name)
    return f"a photo of {words}." if description == name else description


def _embedded(backbone: BackboneSpec, texts: Sequence[str]) -> np.ndarray:
    assert backbone.embed_texts
    digest = hashlib.sha256(json.dumps([backbone.name, texts]).encode()).hexdigest()[:24]
    path = storage.join(cache_folder(), "texts", f"{digest}.safetensors")
    with suppress(InputError):
        if storage.exists(path):
            return storage.read_arrays(path)["vectors"]
    vectors = backbone.embed_texts(texts).astype(np.float32)
    with suppress(InputError):  # A cache that can't be written only costs time.
        storage.write_arrays(path, {"vectors": vectors})
    return vectors
