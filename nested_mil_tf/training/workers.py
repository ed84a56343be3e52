"""Several machines on one run: the chief owns the folder, and the others work on a copy."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.work_folder import RECORDS_FOLDER
from nested_mil_tf.train_loop.placement import Placement
from tf_records import storage


@contextmanager
def own_copy(run: RunFolder, placement: Placement) -> Iterator[RunFolder]:
    """Every worker starts from the chief's last checkpoint, whoever stopped first last time."""
    if placement.workers == 1:
        yield run
        return
    barrier = np.ones(1, np.float32)
    try:
        with tempfile.TemporaryDirectory() as copy:
            placement.agreed(barrier)
            if not placement.is_chief:
                run.started()
                _copy_state(run.path.rstrip("/"), copy)
            placement.agreed(barrier)
            yield run if placement.is_chief else RunFolder(copy)
            placement.agreed(barrier)
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise OSError(
            "Another worker stopped. Run the same command on every worker to go on from the last "
            "checkpoint."
        ) from error


def _copy_state(source: str, target: str) -> None:
    for path in storage.files_under(source):
        inside = path.removeprefix(source).lstrip("/" + os.sep)
        if not inside.startswith(("tensorboard", RECORDS_FOLDER)):
            storage.write_bytes(os.path.join(target, inside), storage.read_bytes(path))
