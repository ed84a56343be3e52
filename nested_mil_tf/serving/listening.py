"""Opens a port, and runs an app on it until the requests in flight at a signal are answered."""

import signal
import socket

import uvicorn
from fastapi import FastAPI

from nested_mil_tf.serving.access import host_in_url
from nested_mil_tf.serving.options import AccessOptions
from tf_records.errors import InputError

# Longer than clients keep an idle connection, so that none is closed just as it is used again.
_KEEP_ALIVE_SECONDS = 75


def open_port(options: AccessOptions) -> socket.socket:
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


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{host_in_url(host)}:{port}"


def http_server(app: FastAPI) -> uvicorn.Server:
    """Returns a server of the app, whose `run` returns at SIGINT or SIGTERM."""
    # uvicorn handles these signals while it runs. After shutting down, it raises the signal again
    # for the previous handler. That is set to do nothing, so that a stop is a clean exit.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: None)
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=_KEEP_ALIVE_SECONDS)
    return uvicorn.Server(config)
