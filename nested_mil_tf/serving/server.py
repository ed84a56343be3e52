"""Starts the server, and stops it once the requests in flight have their answers."""

import logging
import signal
import socket
from dataclasses import replace

import uvicorn
from fastapi import FastAPI

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.serving.access import checked_token, host_in_url
from nested_mil_tf.serving.app import make_app
from nested_mil_tf.serving.batcher import Batcher
from nested_mil_tf.serving.options import ServerOptions
from tf_records.errors import InputError

_log = logging.getLogger(__name__)

# Longer than clients keep an idle connection, so that none is closed just as it is used again.
_KEEP_ALIVE_SECONDS = 75


def run_server(choice: ModelChoice, options: ServerOptions) -> None:
    """Serves the model until SIGINT or SIGTERM. Raises an InputError if it can't be served."""
    options = replace(options, token=checked_token(options))
    # The port is opened before the model loads, so that the user hears at once if it is in use.
    with _open_port(options) as listener:
        model = choice.open()
        card = model.card
        _check_form_can_carry_cases(card)
        with EarlierPhotos(choice.photo_index, card.copy_threshold, options.memory) as earlier:
            batcher = Batcher(model, earlier, options.spot_share)
            _serve_until_stopped(make_app(card, batcher, options), batcher, listener)
    if error := batcher.warm_up_error:
        raise InputError(
            f"The model failed to warm up, so the server has stopped ({error!r}). Check that there "
            "is memory enough, and that `predict` works with this model."
        ) from error


def _open_port(options: ServerOptions) -> socket.socket:
    """Returns a socket that listens on the options' host and port."""
    is_ipv6 = ":" in options.host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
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


def _check_form_can_carry_cases(card: ModelCard) -> None:
    """Raises an InputError for a model that takes more than photos and columns."""
    if card.feature_width or card.takes_proposals:
        raise InputError(
            "`serve` takes photos and columns, and this model takes feature vectors or "
            "proposals. Use `predict`, or TensorFlow Serving."
        )


def _serve_until_stopped(app: FastAPI, batcher: Batcher, listener: socket.socket) -> None:
    """Runs the app while the batcher warms up and works, until a signal or a failed warm-up."""
    host, port = listener.getsockname()[:2]
    _log.info("Listening on http://%s:%d; /docs describes the routes.", host_in_url(host), port)
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=_KEEP_ALIVE_SECONDS)
    server = uvicorn.Server(config)

    def stop_server() -> None:
        server.should_exit = True

    batcher.start(on_failed_warm_up=stop_server)
    # uvicorn handles these signals while it runs. After shutting down, it raises the signal again
    # for the previous handler. That is set to do nothing, so that a stop is a clean exit.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: None)
    server.run([listener])
