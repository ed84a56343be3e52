# TEMPORARY(methods): import this from tf_records.pipeline.read.
from tf_records.pipeline.read import stored_vectors  # noqa: F401
