"""The outputs of an earlier release's SavedModel, as today's would give them.

A graph can't be converted, so its outputs are, each time that it answers.
"""

from collections.abc import Mapping

import numpy as np


def current_outputs(
    outputs: Mapping[str, np.ndarray], version: int, instance_counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Fills in what a SavedModel of this format version lacks in its outputs [cases, ...].

    `instance_counts` [cases] says how many photos or vectors each case of the request had.
    """
    current = dict(outputs)
    is_ok = outputs["status"] == b"ok"
    if version < 2:
        # Its `review` did not tell an unsure answer from unfamiliar views, and it had no `ask_for`.
        doubt = np.where(outputs["review"], b"low_confidence", b"")
        current["review_reason"] = np.where(is_ok, doubt, b"no_answer").astype(object)
        current["ask_for"] = np.full(len(is_ok), b"", object)
    if version < 3:
        # Amounts had no confidence, so all their cases are equally worth a look.
        current["review_priority"] = 1 - outputs.get("confidence", np.zeros(len(is_ok)))
    if version < 4:
        # The status was "ok" whenever the columns answered, even if no photo could be read.
        lost_all = is_ok & (instance_counts > 0) & (outputs["photos_used"] == 0)
        current["status"] = np.where(lost_all, b"all_photos_rejected", outputs["status"])
    return current
