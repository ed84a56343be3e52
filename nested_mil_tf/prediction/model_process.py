"""A model in a newly started process, for a forked one in which TensorFlow would hang.

multiprocessing can't start it, since a pool's workers may have no children of that kind.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import TYPE_CHECKING, Any

import numpy as np

from nested_mil_tf.inference.interface import Interface

if TYPE_CHECKING:
    from nested_mil_tf.prediction.model_choice import ModelChoice


class ModelProcess:
    """Answers as the chosen model does. The process ends when this object or its owner does."""

    def __init__(self, choice: "ModelChoice") -> None:
        self._connection, other_end = Pipe()
        self._one_request = threading.Lock()
        with other_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(other_end.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[other_end.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        interface, self._device_line = self._ask(choice)
        self.interface: Interface = interface

    def answer(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._ask((signature, inputs))

    def device_line(self) -> str:
        return self._device_line

    def _ask(self, request: Any) -> Any:
        try:
            with self._one_request:
                self._connection.send(request)
                reply = self._connection.recv()
        except (EOFError, OSError) as error:
            raise RuntimeError(
                f"The process that runs the model ended with status {self._process.wait()}, "
                "perhaps for lack of memory. Use fewer workers."
            ) from error
        if isinstance(reply, Exception):
            raise reply
        return reply


def _answer_requests(connection: Connection) -> None:
    """Opens the model that the first message chooses, and answers every later one with it."""
    choice = connection.recv()
    try:
        with choice.settings():
            model = choice.opened()
            connection.send((model.interface, model.device_line()))
    except Exception as error:
        connection.send(error)
        return
    while True:
        signature, inputs = connection.recv()
        try:
            with choice.settings():
                reply = model.answer(signature, inputs)
        except Exception as error:
            reply = error
        connection.send(reply)


if __name__ == "__main__":
    # Ctrl-C reaches the whole group of processes, and is the owner's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        _answer_requests(Connection(int(sys.argv[1])))
