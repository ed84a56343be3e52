"""Starting the server, and stopping it once the requests in flight have their answers."""

import logging
import signal
import socket
from dataclasses import replace

import uvicorn

from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.serving.access import checked_token, in_url
from nested_mil_tf.serving.app import make_app
from nested_mil_tf.serving.batcher import Batcher
from nested_mil_tf.serving.options import ServerOptions
from tf_records.errors import InputError

_log = logging.getLogger(__name__)
# Longer than clients keep an idle connection, so that none is closed just as it is used again.
_IDLE_SECONDS = 75


def run_server(choice: ModelChoice, options: ServerOptions) -> None:
    token = checked_token(options)
    with _listening(options) as listener:
        served = choice.open(for_requests=True)
        card = served.card
        if card.feature_width or card.takes_proposals:
            raise InputError(
                "`serve` takes photos and columns, and this model takes feature vectors or "
                "proposals. Use `predict`, or TensorFlow Serving."
            )
        with EarlierPhotos(choice.photo_index, card.copy_threshold, options.memory) as earlier:
            batcher = Batcher(served, earlier, options.spot_share)
            app = make_app(card, batcher, replace(options, token=token))
            host, port = listener.getsockname()[:2]
            _log.info("Listening on http://%s:%d; /docs describes the routes.", in_url(host), port)
            config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=_IDLE_SECONDS)
            server = uvicorn.Server(config)
            batcher.start(give_up=lambda: setattr(server, "should_exit", True))
            # uvicorn repeats the signal once it has finished, and that is no failure.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: None)
            server.run([listener])
    if error := batcher.warm_up_error:
        raise InputError(
            f"The model failed to warm up, so the server has stopped ({error!r}). Check that there "
            "is memory enough, and that `predict` works with this model."
        ) from error


def _listening(options: ServerOptions) -> socket.socket:
    """Before the model loads, so that a port in use is told at once."""
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        raise InputError(
            f"--host={options.host} --port={options.port} can't be listened on ({error.strerror}). "
            "Give another."
        ) from error
    # Connections inherit this. Without it each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
