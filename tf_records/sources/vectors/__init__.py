"""Reads cases whose instances are feature vectors already, and not photos.

Each format has a file: `feature_table.py`, `arff.py`, `musk.py` and `prtools.py`. They all pass
their rows to a `VectorCollector` (`features.py`), which groups them into cases. `npy.py` is a later
step for a manifest or a folder that lists arrays in place of photos. It shares the checks there.
"""
