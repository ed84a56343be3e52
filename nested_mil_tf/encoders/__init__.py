"""Turns a case's photos or vectors into the features that a network takes.

- An `Input` is a kind of instance: photos or vectors (`inputs.py`).
- An `Encoder` is the frozen part of a member, and says what its features are (`whole_photos.py`,
  `regions.py`, `squares.py`, `vectors.py`).
- An `Embedder` computes those features (`embedders.py`): by Keras (`keras_runtime.py`), by a
  LiteRT file that the cache keeps (`litert_cache.py`), or by looking them up.
- Training reads them by row from a `FeatureStore`, which the feature cache on disk fills.

Importing any of this imports no TensorFlow, and nor do LiteRT and a full cache.
"""
