"""What a loader of planned batches gives, and where that is kept. It imports no TensorFlow."""

from typing import Any, NamedTuple

HOST = "/device:CPU:0"
"""Where data stays until the device that computes on it asks."""


class LoadedBatch(NamedTuple):
    """A planned batch with its sub-bags filled and its instances read."""

    instances: Any
    """[instances, ...]."""
    slots: Any
    """[bags, sub_bags, slots] int32: a position in `instances`, or EMPTY, or OPEN."""
