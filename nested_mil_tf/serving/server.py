"""Starts the server, and stops it once the requests in flight have their answers."""

import logging
import socket
from contextlib import nullcontext
from dataclasses import replace

from fastapi import FastAPI

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.reports.review_page.recorder import Recorder
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.serving.access import checked_token
from nested_mil_tf.serving.app import make_app
from nested_mil_tf.serving.batcher import Batcher
from nested_mil_tf.serving.listening import address_of, http_server, open_port
from nested_mil_tf.serving.options import ServerOptions
from tf_records.errors import InputError

_log = logging.getLogger(__name__)


def run_server(choice: ModelChoice, options: ServerOptions) -> None:
    """Serves the model until SIGINT or SIGTERM. Raises an InputError if it can't be served."""
    options = replace(options, token=checked_token(options))
    # The port is opened before the model loads, so that the user hears at once if it is in use.
    with open_port(options) as listener:
        model = choice.open()
        card = model.card
        _check_form_can_carry_cases(card)
        memory = options.memory
        with (
            EarlierPhotos(choice.photo_index, card.copy_threshold, memory) as earlier,
            nullcontext() if memory is None else Recorder(memory, card) as recorder,
        ):
            earlier.say_if_training_photos_are_lacking(card.records_fingerprint)
            batcher = Batcher(model, earlier, options.spot_share, recorder)
            _serve_until_stopped(make_app(card, batcher, options), batcher, listener)
    if error := batcher.warm_up_error:
        raise InputError(
            f"The model failed to warm up, so the server has stopped ({error!r}). Check that there "
            "is memory enough, and that `predict` works with this model."
        ) from error


def _check_form_can_carry_cases(card: ModelCard) -> None:
    """Raises an InputError for a model that takes more than photos and columns."""
    if card.feature_width or card.takes_proposals:
        raise InputError(
            "`serve` takes photos and columns, and this model takes feature vectors or "
            "proposals. Use `predict`, or TensorFlow Serving."
        )


def _serve_until_stopped(app: FastAPI, batcher: Batcher, listener: socket.socket) -> None:
    """Runs the app while the batcher warms up and works, until a signal or a failed warm-up."""
    _log.info("Listening on %s; /docs describes the routes.", address_of(listener))
    server = http_server(app)

    def stop_server() -> None:
        server.should_exit = True

    batcher.start(on_failed_warm_up=stop_server)
    server.run([listener])
