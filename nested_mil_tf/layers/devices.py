"""Model parallelism as in the nested paper's "Additional Analysis".

Each sub-bag's tower, with its pooling, has a device, and the head has another: four GPUs for
three sub-bags.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nested_mil_tf.lazy_imports import tf
from tf_records.errors import InputError

_PADDING_STEP = 16


@dataclass(frozen=True)
class Devices:
    """Says which device each tower, and the head, lives on. With no names, nothing is placed."""

    names: Sequence[str] = ()
    pads_batches: bool = False
    """Pad towers' batches to a few sizes: a GPU tunes its convolutions anew for every shape."""

    def padded_count(self, count: tf.Tensor) -> tf.Tensor:
        """Returns the size to which a tower pads a batch of `count` instances.

        It is never 0. A graph that holds every tower gives an empty batch to the tower of a view
        that no bag has, and some kernels fail on that.
        """
        step = _PADDING_STEP if self.pads_batches else 1
        steps_needed = (count + step - 1) // step
        return tf.maximum(steps_needed, 1) * step

    @property
    def head(self) -> str | None:
        """Returns the head's device, which is the last."""
        return self.names[-1] if self.names else None

    def tower(self, position: int, tower_count: int) -> str | None:
        """Returns the device of the tower at `position`. Towers take the devices in turn.

        The head is on the last device, and shares it unless there are more devices than towers.
        """
        if not self.names:
            return None
        return self.names[position % min(tower_count, len(self.names))]


def existing_devices(asked: Sequence[str] | None) -> list[str]:
    """Returns the full names of the devices `asked` for; by default every GPU, or else every CPU.

    Raises InputError for one that does not exist, since TensorFlow would silently use the CPU in
    its place.
    """
    present = {_short_name(device.name): device.name for device in tf.config.list_logical_devices()}
    if not asked:
        gpus = [full_name for short_name, full_name in present.items() if "GPU" in short_name]
        return gpus or list(present.values())
    for name in asked:
        if _short_name(name) not in present:
            raise InputError(f"--devices: there is no {name!r} here. Use {', '.join(present)}.")
    return [present[_short_name(name)] for name in asked]


def _short_name(name: str) -> str:
    """Returns "GPU:0" for any of its spellings, such as "gpu:0" or "/job:x/device:GPU:0"."""
    last_part = name.strip().upper().rpartition("/")[2]
    kind_and_number = last_part.split(":")[-2:]
    return ":".join(kind_and_number)
