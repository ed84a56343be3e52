"""A model in a newly started process, for a forked one in which TensorFlow would hang.

It is started by subprocess, since multiprocessing allows a pool's workers no children.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import TYPE_CHECKING, Any

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.tasks.base import Answer
from tf_records.bag import Bag

if TYPE_CHECKING:
    from nested_mil_tf.prediction.model_choice import ModelChoice


class ModelProcess:
    """A `Served` model that forwards each call to a child process, which holds the real one.

    The child ends when its pipe closes: when this object is freed, or this process ends.
    """

    def __init__(self, choice: "ModelChoice") -> None:
        self._connection, other_end = Pipe()
        self._one_request = threading.Lock()
        with other_end:
            # The child runs this module, with the same import path. -P keeps the current folder out
            # of that path.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(other_end.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[other_end.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        card, self._device_line = self._ask(choice)
        self.card: ModelCard = card

    def answer(self, bags: Sequence[Bag], detail: Detail) -> list[Answer]:
        return self._ask((bags, detail))

    def describe_device(self) -> str:
        return self._device_line

    def _ask(self, request: Any) -> Any:
        """Sends a message, and returns the process's reply or raises the error that it met."""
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
            model = choice.open()
            connection.send((model.card, model.describe_device()))
    except Exception as error:
        connection.send(error)
        return
    while True:
        bags, detail = connection.recv()
        try:
            with choice.settings():
                reply: list[Answer] | Exception = model.answer(bags, detail)
        except Exception as error:
            reply = error
        connection.send(reply)


if __name__ == "__main__":
    # Ctrl-C reaches the whole group of processes, and is the owner's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        _answer_requests(Connection(int(sys.argv[1])))
