"""The server's routes, and the way from a request for a prediction to its reply."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException as StarletteHTTPException

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.layers.threads import core_count
from nested_mil_tf.prediction.evidence_table import EVIDENCE_HEADER, evidence_cells
from nested_mil_tf.prediction.rows import Prediction, number_columns
from nested_mil_tf.review.memory.database import MemoryFailure
from nested_mil_tf.serving.access import make_token_check, refuse_web_pages
from nested_mil_tf.serving.batcher import Batcher
from nested_mil_tf.serving.forms import Form, FormCase, openapi_request_body, read_form
from nested_mil_tf.serving.metrics import Metrics
from nested_mil_tf.serving.options import ServerOptions
from nested_mil_tf.serving.request_body import receive_form
from tf_records.errors import InputError

_log = logging.getLogger(__name__)

Reply = dict[str, Any]
"""The JSON object that answers one case."""

_RETRY_HEADERS = {"Retry-After": "1"}
_PRIORITY_PLACES = 6
_DOCUMENTED_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": "The request is too large."},
    422: {"description": "The case does not fit the model, or the form was cut short."},
    503: {"description": "The model is warming up, the queue is full, or the memory failed."},
}


def make_app(card: ModelCard, batcher: Batcher, options: ServerOptions) -> FastAPI:
    """Returns the app with its three routes, whose docstrings users read at /docs."""
    app = FastAPI(title="nested-mil", redoc_url=None)
    refuse_web_pages(app, options)
    token_checks = [Depends(make_token_check(options.token))] if options.token else []
    metrics = Metrics(card)
    handler = _PredictHandler(card, batcher, metrics, options)

    @app.get("/health")
    async def health() -> JSONResponse:
        """200 once the model has warmed up, and 503 until then."""
        if batcher.is_ready.is_set():
            return JSONResponse({"status": "ok", "model_id": card.model_id})
        status = HTTPStatus.SERVICE_UNAVAILABLE
        return JSONResponse({"status": "warming_up"}, status, _RETRY_HEADERS)

    @app.get("/metrics", dependencies=token_checks)
    async def prometheus() -> Response:
        """Latency, and the counts of each answer and review reason."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post(
        "/predict",
        dependencies=token_checks,
        responses=_DOCUMENTED_REFUSALS,
        openapi_extra={"requestBody": openapi_request_body(card)},
    )
    async def predict(
        request: Request, explain: Annotated[bool, Query(description="Add the evidence.")] = False
    ) -> JSONResponse:
        """Takes one case, and gives the columns of predictions.csv. A blank number is null."""
        return await handler.respond(request, explain)

    return app


class _PredictHandler:
    """Answers the requests to /predict, with at most `max_queue` of them in progress."""

    def __init__(
        self, card: ModelCard, batcher: Batcher, metrics: Metrics, options: ServerOptions
    ) -> None:
        self._card = card
        self._batcher = batcher
        self._metrics = metrics
        self._options = options
        self._queue_room = asyncio.Semaphore(options.max_queue)
        # A large photo takes much memory to decode, so each core decodes only one at a time.
        self._decoding_threads = ThreadPoolExecutor(core_count())

    async def respond(self, request: Request, explain: bool) -> JSONResponse:
        """Returns the response, and counts its status. Only an answered case counts in latency."""
        start = time.perf_counter()
        status: int = HTTPStatus.INTERNAL_SERVER_ERROR
        try:
            response = JSONResponse(await self._answer(request, explain))
            status = response.status_code
        except StarletteHTTPException as refusal:  # FastAPI's, and those of the form's parser.
            status = refusal.status_code
            raise
        finally:
            self._metrics.responses.labels(int(status)).inc()
        self._metrics.request_seconds.observe(time.perf_counter() - start)
        return response

    async def _answer(self, request: Request, explain: bool) -> Reply:
        """Receives the request's case, waits for the model's answer, and returns the reply."""
        self._refuse_if_busy()
        async with self._queue_room:
            with self._metrics.cases_in_progress.track_inprogress():
                form = await receive_form(request, self._options.max_request_mb)
                case = await self._read_case(form)
                prediction = await self._predict(case, explain)
        self._metrics.count_row(prediction.row)

        reply = _row_as_json(prediction, self._card)
        if left_out := _left_out_as_json(case, prediction):
            reply["left_out"] = left_out
        if explain:
            reply["evidence"] = _evidence_as_json(prediction, self._card)
        return reply

    async def _predict(self, case: FormCase, explain: bool) -> Prediction:
        """Waits for the model. Raises a 503 if the memory could not keep the answer."""
        try:
            future = self._batcher.submit(case.prepared, case.as_given, explain)
            return await asyncio.wrap_future(future)
        except MemoryFailure as error:
            _log.error("%s", error)
            message = "The memory can't be written just now. Try again."
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, _RETRY_HEADERS) from error

    def _refuse_if_busy(self) -> None:
        """Raises a 503, before any of the body is read, while the server can't take a case."""
        if not self._batcher.is_ready.is_set():
            message = "The model is warming up. Try again."
        elif self._queue_room.locked():
            message = f"{self._options.max_queue} cases are in progress already. Try again."
        else:
            return
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, _RETRY_HEADERS)

    async def _read_case(self, form: Form) -> FormCase:
        """Reads the form in another thread. Raises a 422 for a case that does not fit the model."""
        try:
            return await asyncio.wrap_future(
                self._decoding_threads.submit(read_form, form, self._card)
            )
        except InputError as error:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from error


def _row_as_json(prediction: Prediction, card: ModelCard) -> Reply:
    """Returns the case's row of predictions.csv, with None for a blank number.

    One case has no rank. In its place is the priority, by which the caller can rank it.
    """
    reply = dict(prediction.row)
    for name in number_columns(card):
        if reply[name] == "":
            reply[name] = None
    del reply["review_rank"]
    reply["review_priority"] = round(prediction.priority, _PRIORITY_PLACES)
    return reply


def _left_out_as_json(case: FormCase, prediction: Prediction) -> list[dict[str, str]]:
    """Returns an object for each field that was not used, and each photo that was rejected."""
    left_out = []
    for item in case.left_out:
        left_out.append({"kind": item.kind, "name": item.name, "reason": item.reason})
    for photo in prediction.rejections:
        left_out.append({"kind": "photo", "name": photo.path, "reason": photo.reason})
    return left_out


def _evidence_as_json(prediction: Prediction, card: ModelCard) -> list[dict[str, object]]:
    """Returns the rows of the evidence table, without their blank cells, id and picture."""
    rows = []
    for evidence in prediction.evidence(card):
        cells = zip(EVIDENCE_HEADER[:-1], evidence_cells(prediction.bag, evidence), strict=True)
        rows.append({name: cell for name, cell in cells if name != "bag_id" and cell != ""})
    return rows
