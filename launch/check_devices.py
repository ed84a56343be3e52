"""Checks that this machine's GPUs give the CPU's results."""

import sys
from collections.abc import Sequence

from nested_mil_tf.api.commands import check_devices

from .binary import Binary

binary = Binary("check_devices", __doc__)
binary.define("devices", Sequence[str] | None, None, "Such as GPU:0,GPU:1; by default all.")
FLAGS = binary.flags


def main() -> None:
    if not check_devices(FLAGS.devices):
        sys.exit(1)


if __name__ == "__main__":
    binary.run(main)
