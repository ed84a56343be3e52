"""The routes, and what is refused before any work."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import joblib
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from python_multipart.multipart import parse_options_header
from starlette.exceptions import HTTPException as Refusal
from starlette.requests import ClientDisconnect
from starlette.types import Message

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.prediction.evidence_table import evidence_cells
from nested_mil_tf.prediction.prediction_files import EVIDENCE_HEADER
from nested_mil_tf.prediction.rows import Prediction, number_columns
from nested_mil_tf.serving.access import refuse_web_pages, token_check
from nested_mil_tf.serving.batcher import Batcher
from nested_mil_tf.serving.forms import Field, FormCase, form_schema, read_form
from nested_mil_tf.serving.metrics import Metrics
from nested_mil_tf.serving.options import ServerOptions
from tf_records.errors import InputError
from tf_records.limits import MEGABYTE
from tf_records.tables.memory_table import Upload

_MOST_UPLOAD_SECONDS = 60
_TRY_AGAIN = {"Retry-After": "1"}
_CUT_SHORT = "The form was cut short. Send the whole case again."
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": "The request is too large."},
    422: {"description": "The case does not fit the model, or the form was cut short."},
    503: {"description": "The model is warming up, or the queue is full."},
}


def make_app(card: ModelCard, batcher: Batcher, options: ServerOptions) -> FastAPI:
    app, metrics = FastAPI(title="nested-mil", redoc_url=None), Metrics(card)
    refuse_web_pages(app, options)
    # A large photo takes much memory to decode, so only as many as there are cores are.
    decoders = ThreadPoolExecutor(joblib.cpu_count())
    guards = [Depends(token_check(options.token))] if options.token else []
    places = asyncio.Semaphore(options.max_queue)

    @app.get("/health")
    async def health() -> JSONResponse:
        """200 once the model has warmed up, and 503 until then."""
        if batcher.is_ready.is_set():
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "warming_up"}, 503, _TRY_AGAIN)

    @app.get("/metrics", dependencies=guards)
    async def prometheus() -> Response:
        """Latency, and the counts of each answer and review reason."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def answered(request: Request, explain: bool) -> dict[str, Any]:
        if not batcher.is_ready.is_set():
            raise HTTPException(503, "The model is warming up. Try again.", _TRY_AGAIN)
        if places.locked():
            message = f"{options.max_queue} cases are in progress already. Try again."
            raise HTTPException(503, message, _TRY_AGAIN)
        async with places:
            with metrics.in_progress.track_inprogress():
                fields = await _fields(request, options.max_request_mb)
                try:
                    case = await asyncio.wrap_future(decoders.submit(read_form, fields, card))
                except InputError as error:
                    raise HTTPException(422, str(error)) from error
                prediction = await asyncio.wrap_future(batcher.submit(case.prepared, explain))
        metrics.count(prediction.row)
        return _reply(prediction, case, card, explain)

    @app.post(
        "/predict",
        dependencies=guards,
        responses=_REFUSALS,
        openapi_extra={"requestBody": form_schema(card)},
    )
    async def predict(
        request: Request, explain: Annotated[bool, Query(description="Add the evidence.")] = False
    ) -> JSONResponse:
        """Takes one case, and gives the columns of predictions.csv. A blank number is null."""
        started, code = time.perf_counter(), 500
        try:
            reply, code = JSONResponse(await answered(request, explain)), 200
        except Refusal as refusal:
            code = refusal.status_code
            raise
        finally:
            metrics.responses.labels(code).inc()
        metrics.seconds.observe(time.perf_counter() - started)
        return reply

    return app


async def _fields(request: Request, most_megabytes: float) -> list[Field]:
    """A body that states no length is refused as soon as it passes the limit."""
    kind, settings = parse_options_header(request.headers.get("content-type"))
    # The parser gives the fields so far of a form that lacks its closing line, and says nothing.
    closing = b"\r\n--%b--" % settings.get(b"boundary", b"")
    received, tail, is_whole = 0, b"\r\n", kind.lower() != b"multipart/form-data"

    def check(size: int) -> None:
        if size > most_megabytes * MEGABYTE:
            raise HTTPException(413, f"The request is over the limit of {most_megabytes:g} MB.")

    async def receive() -> Message:
        nonlocal received, tail, is_whole
        message = await request.receive()
        chunk = message.get("body", b"")
        received, tail = received + len(chunk), tail[-len(closing) :] + chunk
        check(received)
        is_whole |= closing in tail
        if not is_whole and not message.get("more_body"):
            raise HTTPException(422, _CUT_SHORT)
        return message

    check(int(request.headers.get("content-length", 0)))
    try:
        async with (
            asyncio.timeout(_MOST_UPLOAD_SECONDS),
            Request(request.scope, receive).form() as form,
        ):
            return [
                (
                    name,
                    own if isinstance(own, str) else Upload(own.filename or name, await own.read()),
                )
                for name, own in form.multi_items()
                # A browser sends a file field that was left empty.
                if isinstance(own, str) or own.filename or own.size
            ]
    except ClientDisconnect as error:
        raise HTTPException(422, _CUT_SHORT) from error
    except TimeoutError as error:
        message = f"The request did not arrive whole within {_MOST_UPLOAD_SECONDS} seconds."
        raise HTTPException(408, message) from error


def _reply(
    prediction: Prediction, case: FormCase, card: ModelCard, explain: bool
) -> dict[str, Any]:
    numbers = number_columns(card)
    reply = {n: None if n in numbers and own == "" else own for n, own in prediction.row.items()}
    # One case has no rank. Its priority lets the caller rank it among others.
    del reply["review_rank"]
    reply["review_priority"] = round(prediction.priority, 6)
    rejected = [("photo", own.path, own.reason) for own in prediction.rejections]
    if left_out := [*((own.kind, own.name, own.reason) for own in case.left_out), *rejected]:
        reply["left_out"] = [
            dict(zip(("kind", "name", "reason"), o, strict=True)) for o in left_out
        ]
    if explain:
        rows = (evidence_cells(prediction.bag, item) for item in prediction.evidence(card))
        reply["evidence"] = [
            {
                name: cell
                for name, cell in zip(EVIDENCE_HEADER[1:], row[1:], strict=False)
                if cell != ""
            }
            for row in rows
        ]
    return reply
