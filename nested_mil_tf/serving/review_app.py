"""`review`: the review page, and the routes by which its script works through a memory's queue.

The page itself holds no case, so it needs no token. No reply names a file of this machine.
"""

import json
import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Query, Request, Response

from nested_mil_tf.reports.review_page.frame import page_end, page_start, target_for_script
from nested_mil_tf.reports.review_page.weeks import lead_figures
from nested_mil_tf.review.memory.database import Database, MemoryFailure, holds_memory
from nested_mil_tf.review.memory.queue import (
    CASES_A_PAGE,
    SPOT_CHECK_REASON,
    DecidedMeanwhile,
    Decision,
    Listed,
    ListedCase,
    Queue,
    QueuedCase,
    Reviewer,
    UnknownCase,
)
from nested_mil_tf.review.reasons import CHECKS
from nested_mil_tf.serving.access import checked_token, make_token_check, refuse_web_pages
from nested_mil_tf.serving.listening import address_of, http_server, open_port
from nested_mil_tf.serving.options import ReviewOptions
from nested_mil_tf.serving.request_body import receive_bytes
from tf_records.errors import InputError
from tf_records.reviews import Verdict

_log = logging.getLogger(__name__)

_MOST_REQUEST_MEGABYTES = 0.1
_LARGEST_NUMBER = 2**53
_HEADERS = {
    "Cache-Control": "no-store",
    # No other site may show the page in a frame, or embed a photo.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_Number = Annotated[int, Path(ge=0, le=_LARGEST_NUMBER)]
_Name = Annotated[str, msgspec.Meta(max_length=80, pattern=r"\S")]
_Text = Annotated[str, msgspec.Meta(max_length=2000)]


class _FromTab(msgspec.Struct):
    """The body of every request that changes anything."""

    reviewer: _Name
    tab: _Name

    @property
    def who(self) -> Reviewer:
        return Reviewer(self.reviewer.strip(), self.tab)


class _NextRequest(_FromTab):
    passed: list[int] = []


class _DecisionRequest(_FromTab):
    version: int
    verdict: Verdict
    answers: list[_Text]
    note: _Text = ""


_Body = TypeVar("_Body", bound=_FromTab)


def run_review(options: ReviewOptions) -> None:
    """Serves the queue until SIGINT or SIGTERM."""
    options = replace(options, token=checked_token(options))
    Database.existing(options.memory).close()
    with open_port(options) as listener:
        server = http_server(make_app(options))
        _log.info("Listening on %s; open that in a browser.", address_of(listener))
        server.run([listener])


def make_app(options: ReviewOptions) -> FastAPI:
    """Returns the app, with the guards of `serve`."""
    app = FastAPI(openapi_url=None)
    refuse_web_pages(app, options)
    app.add_exception_handler(InputError, _refusal)
    page = page_start() + page_end()

    @app.get("/")
    async def review_page() -> Response:
        return Response(page, headers=_HEADERS, media_type="text/html")

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok"})

    token_checks = [Depends(make_token_check(options.token))] if options.token else []
    app.include_router(_routes(options.memory), prefix="/api", dependencies=token_checks)
    return app


def _routes(memory: str) -> APIRouter:
    """Returns the script's routes. Each request has a thread and a connection of its own."""
    routes = APIRouter()

    def open_database() -> Iterator[Database]:
        if not holds_memory(memory):
            raise MemoryFailure(f"{memory} no longer holds a memory.")
        with Database(memory) as database:
            yield database

    Memory = Annotated[Database, Depends(open_database)]

    @routes.post("/next")
    def take_next(body: Annotated[_NextRequest, _body(_NextRequest)], database: Memory) -> Response:
        queue = Queue(database)
        return _case_reply(queue.take_next(body.who, body.passed), queue)

    @routes.post("/cases/{number}/take")
    def take(
        number: _Number, body: Annotated[_FromTab, _body(_FromTab)], database: Memory
    ) -> Response:
        queue = Queue(database)
        return _case_reply(queue.take(number, body.who), queue)

    @routes.post("/release")
    def release(body: Annotated[_FromTab, _body(_FromTab)], database: Memory) -> Response:
        Queue(database).release(body.who)
        return _json({})

    @routes.post("/cases/{number}/decision")
    def decide(
        number: _Number,
        body: Annotated[_DecisionRequest, _body(_DecisionRequest)],
        database: Memory,
    ) -> Response:
        queue = Queue(database)
        decision = Decision(body.verdict, tuple(body.answers), body.note)
        return _case_reply(queue.decide(number, body.who, decision, body.version), queue)

    @routes.get("/cases/{number}/photos/{position}")
    def photo(number: _Number, position: _Number, database: Memory) -> Response:
        content = Queue(database).photo(number, position)
        media_type = "image/png" if content.startswith(b"\x89PNG") else "image/jpeg"
        return Response(content, headers=_HEADERS, media_type=media_type)

    @routes.get("/cases")
    def list_cases(
        database: Memory,
        listed: Listed = "open",
        reason: str = "",
        search: str = "",
        offset: Annotated[int, Query(ge=0, le=_LARGEST_NUMBER)] = 0,
    ) -> Response:
        count, cases = Queue(database).list_cases(listed, reason, search.strip(), offset)
        reply = {
            "count": count,
            "page_size": CASES_A_PAGE,
            "reasons": [*CHECKS, SPOT_CHECK_REASON],
            "cases": [_with_decision_as_json(case) for case in cases],
        }
        return _json(reply)

    @routes.get("/weeks")
    def weeks(database: Memory) -> Response:
        return _json(lead_figures(database))

    return routes


def _body(body_type: type[_Body]) -> Callable[..., Awaitable[_Body]]:
    """Returns a FastAPI dependency that reads the request's JSON, within the limit of size."""

    async def read(request: Request) -> _Body:
        content = await receive_bytes(request, _MOST_REQUEST_MEGABYTES)
        try:
            return msgspec.json.decode(content, type=body_type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, f"{error}.") from error

    return Depends(read)


def _case_reply(case: QueuedCase | None, queue: Queue) -> Response:
    """Returns a case, or null if none was free, and how many are open."""
    shown = None
    if case:
        shown = _with_decision_as_json(case)
        questions = shown.pop("questionnaire").questions
        shown["targets"] = [target_for_script(one.name, one.task, one.classes) for one in questions]
    return _json({"case": shown, "open_count": queue.open_count()})


def _with_decision_as_json(case: QueuedCase | ListedCase) -> dict[str, Any]:
    return case._asdict() | {"decision": case.decision._asdict() if case.decision else None}


def _json(value: object, status: int = HTTPStatus.OK) -> Response:
    """Returns a reply in ASCII, which can carry any id."""
    return Response(json.dumps(value), status, _HEADERS, "application/json")


def _refusal(_request: Request, error: Exception) -> Response:
    """Returns the reply for an `InputError`. What is wrong with the file is only logged."""
    if isinstance(error, MemoryFailure):
        _log.error("%s", error)
        detail = "The memory can't be used just now, so nothing was stored. Try again."
        return _json({"detail": detail}, HTTPStatus.SERVICE_UNAVAILABLE)
    statuses: dict[type, int] = {
        UnknownCase: HTTPStatus.NOT_FOUND,
        DecidedMeanwhile: HTTPStatus.CONFLICT,
    }
    return _json({"detail": str(error)}, statuses.get(type(error), HTTPStatus.UNPROCESSABLE_ENTITY))
