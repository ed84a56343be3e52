"""The flags with which `records` and `train --source` read and store a source."""

from typing import Any

import nested_mil_tf
from nested_mil_tf.api.commands import MAX_REJECTED, STORED_SIZE, STORED_SIZE_FOR_MARKS

from .binary import Binary


def define_record_flags(binary: Binary) -> list[str]:
    """Adds the flags to `binary`, and returns their names."""
    before = set(binary.flags)
    binary.define_all(nested_mil_tf.SourceOptions)
    binary.define(
        "stored_size",
        int,
        None,
        f"Photos are halved while their longest side stays at least this: {STORED_SIZE}, or "
        f"{STORED_SIZE_FOR_MARKS} with --boxes.",
    )
    binary.define("max_rejected", float, MAX_REJECTED, "The share of photos that may be unusable.")
    binary.define("overwrite", bool, False, "Allow what would lose a case that the records have.")
    binary.define(
        "beam_runner",
        str,
        None,
        "Run on Apache Beam with this runner, such as DataflowRunner, and not in local processes.",
    )
    binary.define(
        "beam_options", str, "", "Flags for Beam, quoted as one: '--project=P --region=R'."
    )
    return sorted(set(binary.flags) - before)


def record_flags(binary: Binary) -> dict[str, Any]:
    """Returns the flags' values as the keywords of `nested_mil_tf.records`."""
    names = ("stored_size", "max_rejected", "overwrite", "beam_runner", "beam_options")
    options = binary.collect(nested_mil_tf.SourceOptions)
    return {"options": options, **{name: binary.flags[name].value for name in names}}
