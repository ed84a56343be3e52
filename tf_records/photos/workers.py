"""Local processes that share out work on photos or meshes."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import joblib

# A caller that is itself a child process can't end before the workers do; joblib's stay 5 minutes.
_IDLE_SECONDS = 10
_IMPORTING_PROCESS = os.getpid()


def worker_pool(n_jobs: int = -1, **options: Any) -> "joblib.Parallel":
    """Returns a runner of tasks, which by default has a process for each core.

    A forked process does the work itself: it would wait for ever on its parent's workers.
    """
    import joblib  # It is slow to import, and small jobs never need it.

    if os.getpid() != _IMPORTING_PROCESS:
        n_jobs = 1
    return joblib.Parallel(n_jobs, idle_worker_timeout=_IDLE_SECONDS, **options)
