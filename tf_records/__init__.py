"""Bags of photos or vectors: reading sources, storing them as TFRecords, and batching them."""

import os

# A bag is read by its offset, and each read from gs:// fetches a whole block: 64 MB by default.
# TensorFlow looks at this setting once, when it is imported.
os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "1")
