# TEMPORARY(tables): old names
from tf_records.bag import LazyBags

__all__ = ["LazyBags"]
