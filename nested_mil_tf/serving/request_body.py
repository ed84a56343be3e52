"""Receives a request's body or its form. Refuses one that is too large, slow or cut short."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from fastapi import HTTPException, Request
from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData
from starlette.requests import ClientDisconnect
from starlette.types import Message

from nested_mil_tf.serving.forms import Form, PhotoField, TextField
from tf_records.limits import MEGABYTE
from tf_records.tables.memory_table import Upload

_MOST_UPLOAD_SECONDS = 60
_CUT_SHORT = "The form was cut short. Send the whole case again."


async def receive_form(request: Request, most_megabytes: float) -> Form:
    """Returns the request's whole form, or raises an HTTPException that says what is wrong."""
    async with _within_limits(request, most_megabytes) as checked, checked.form() as parsed:
        return await _read_fields(parsed)


async def receive_bytes(request: Request, most_megabytes: float) -> bytes:
    """Returns the request's whole body, or raises an HTTPException that says what is wrong."""
    async with _within_limits(request, most_megabytes) as checked:
        return await checked.body()


@asynccontextmanager
async def _within_limits(request: Request, most_megabytes: float) -> AsyncIterator[Request]:
    """Gives the request with a body that the block can read only within the size and the time."""
    _check_size(int(request.headers.get("content-length", 0)), most_megabytes)
    try:
        async with asyncio.timeout(_MOST_UPLOAD_SECONDS):
            yield Request(request.scope, _CheckedBody(request, most_megabytes).receive)
    except ClientDisconnect as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, _CUT_SHORT) from error
    except TimeoutError as error:
        message = f"The request did not arrive whole within {_MOST_UPLOAD_SECONDS} seconds."
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, message) from error


class _CheckedBody:
    """Stands between the connection and the form's parser, and checks each chunk as it comes.

    A body may state no length, so its bytes are counted. A multipart body must have its closing
    line, since without one the parser gives the fields so far, and says nothing.
    """

    def __init__(self, request: Request, most_megabytes: float) -> None:
        self._request = request
        self._most_megabytes = most_megabytes
        self._byte_count = 0
        content_type, parameters = parse_options_header(request.headers.get("content-type"))
        self._awaits_closing_line = content_type.lower() == b"multipart/form-data"
        self._closing_line = b"\r\n--%b--" % parameters.get(b"boundary", b"")
        # A form without fields is only its closing line, with no line break before it.
        self._latest_bytes = b"\r\n"

    async def receive(self) -> Message:
        """Returns the next ASGI message, or raises an HTTPException as soon as the body fails."""
        message = await self._request.receive()
        chunk = message.get("body", b"")
        self._byte_count += len(chunk)
        _check_size(self._byte_count, self._most_megabytes)

        # The closing line may have begun in earlier chunks.
        self._latest_bytes = self._latest_bytes[-len(self._closing_line) :] + chunk
        if self._closing_line in self._latest_bytes:
            self._awaits_closing_line = False
        if self._awaits_closing_line and not message.get("more_body"):
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, _CUT_SHORT)
        return message


def _check_size(byte_count: int, most_megabytes: float) -> None:
    """Raises a 413 if this many bytes are over the limit."""
    if byte_count > most_megabytes * MEGABYTE:
        message = f"The request is over the limit of {most_megabytes:g} MB."
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


async def _read_fields(parsed: FormData) -> Form:
    """Returns the form's texts, and the bytes of its files."""
    form = Form(texts=[], photos=[])
    for name, value in parsed.multi_items():
        if isinstance(value, str):
            form.texts.append(TextField(name, value))
        elif value.filename or value.size:  # A browser also sends a file field that is left empty.
            upload = Upload(value.filename or name, await value.read())
            form.photos.append(PhotoField(name, upload))
    return form
