"""A backbone's weights: in memory, or in a file that is read only when they are needed."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import safetensors.numpy

from nested_mil_tf.storage.weights import Arrays
from tf_records import storage
from tf_records.errors import InputError

Json = dict[str, Any]

_BYTES_A_READ = 2**22
_PREPROCESSING = ("image_size", "pixel_scale", "pixel_offset", "embedding")
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True, eq=False)
class HeldWeights:
    """Holds the weights of each block, and of any fully connected layers that the model uses."""

    blocks: Sequence[Arrays]
    dense: Arrays = field(default_factory=dict)

    @classmethod
    def from_arrays(cls, arrays: Arrays, names: Mapping[str, Any], path: str) -> Self:
        """Sorts the arrays of the file at `path` into blocks, in the order that `names` gives."""
        try:
            blocks = [
                {name: arrays[f"{block}/{name}"] for name in block_names}
                for block, block_names in enumerate(names["block_weights"])
            ]
            return cls(blocks, {name: arrays[f"dense/{name}"] for name in names["dense_weights"]})
        except KeyError as name:
            raise storage.damaged(path, f"it lacks {name}") from None

    def fingerprint(self, description: Json) -> str:
        """Returns a hash of the weights, and of the preprocessing in the backbone's description."""
        digest = hashlib.sha256(json.dumps([description[name] for name in _PREPROCESSING]).encode())
        for weights in (*self.blocks, self.dense):
            for weight in weights.values():
                digest.update(np.ascontiguousarray(weight).data)
        return digest.hexdigest()[:16]

    def write(self, path: str, description: Json) -> Json:
        """Writes the weights, and returns the backbone's `description` with what is known of them.

        That is their names in order, which the fingerprint follows, and a checksum.
        """
        arrays = {f"dense/{name}": weight for name, weight in self.dense.items()}
        for block, weights in enumerate(self.blocks):
            arrays |= {f"{block}/{name}": weight for name, weight in weights.items()}
        content = storage.arrays_as_bytes(arrays)
        storage.write_bytes(path, content)
        stored = description | {
            "block_weights": [list(weights) for weights in self.blocks],
            "dense_weights": list(self.dense),
        }
        return stored | {"checksum": zlib.crc32(content, _checksum_of_description(stored))}


@dataclass(frozen=True, eq=False)
class StoredWeights:
    """Stands for the weights in a file, and checks them whenever it reads or copies them.

    The checksum covers the file and the description, with its fingerprint. So nothing damaged is
    computed with, or copied, under a fingerprint that was taken on trust.
    """

    path: str
    stored: Json
    """What `HeldWeights.write` returned."""
    replacement: Callable[[], HeldWeights] | None = None
    """Gets the same weights from elsewhere. Without it, damage raises an InputError."""

    def __post_init__(self) -> None:
        # It becomes part of the names of files.
        if not _FINGERPRINT.fullmatch(str(self.stored["fingerprint"])):
            raise storage.damaged(self.path, "its .json file has no valid fingerprint")

    @property
    def blocks(self) -> Sequence[Arrays]:
        return self._held.blocks

    @property
    def dense(self) -> Arrays:
        return self._held.dense if self.stored["dense_weights"] else {}

    def fingerprint(self, description: Json) -> str:
        """Returns the stored fingerprint, without reading the weights."""
        return self.stored["fingerprint"]

    def write(self, path: str, description: Json) -> Json:
        """Copies the file, and returns what `HeldWeights.write` does.

        A hard link would be quicker, but then damage to one run would be damage to all.
        """
        try:
            with storage.new_file(path) as copy:
                copy.writelines(self._checked(self._pieces()))
        except InputError:
            return self._held.write(path, description)
        return self.stored

    @cached_property
    def _held(self) -> HeldWeights:
        try:
            return self._read()
        except InputError:
            if self.replacement is None:
                raise
            return self.replacement()

    def _read(self) -> HeldWeights:
        (content,) = self._checked([storage.read_bytes(self.path)])
        held = HeldWeights.from_arrays(safetensors.numpy.load(content), self.stored, self.path)
        # What these weights compute is cached under the fingerprint, for other runs too.
        if held.fingerprint(self.stored) != self.stored["fingerprint"]:
            raise storage.damaged(self.path, "it does not have the fingerprint in its .json file")
        return held

    def _pieces(self) -> Iterator[bytes]:
        """Yields the file in pieces, so that a copy takes little memory."""
        offset = 0
        while piece := storage.read_range(self.path, offset, _BYTES_A_READ):
            offset += len(piece)
            yield piece

    def _checked(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the file's pieces, and raises an InputError after the last if it is damaged."""
        checksum = _checksum_of_description(self.stored)
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
            yield piece
        if checksum != self.stored.get("checksum"):
            raise storage.damaged(self.path, "it does not match the checksum in its .json file")


def _checksum_of_description(stored: Json) -> int:
    described = {name: value for name, value in stored.items() if name != "checksum"}
    return zlib.crc32(json.dumps(described, sort_keys=True).encode())
