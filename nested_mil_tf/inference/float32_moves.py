"""How far held-out scores moved when a run that trained in int8 scored them again in float32."""

import numpy as np

from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage

_FILE = "float32_moves.safetensors"


def save_float32_moves(moves: np.ndarray, run: RunFolder) -> None:
    """Takes [held-out bags, outputs]."""
    storage.write_arrays(run.file(_FILE), {"moves": moves})


def load_float32_moves(run: RunFolder) -> np.ndarray | float:
    """Returns what to take from the held-out scores, to have them as training's features gave."""
    path = run.file(_FILE)
    return storage.read_arrays(path)["moves"] if storage.exists(path) else 0.0
