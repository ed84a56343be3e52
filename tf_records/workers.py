"""Local processes that share out work on photos or meshes."""

from functools import partial

import joblib

# A caller that is itself a child process can't end before the workers do; joblib's stay 5 minutes.
_IDLE_SECONDS = 10

in_workers = partial(joblib.Parallel, n_jobs=-1, idle_worker_timeout=_IDLE_SECONDS)
