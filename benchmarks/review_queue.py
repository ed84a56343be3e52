"""The review queue with many cases, and what is left of its decisions when its servers are killed.

The memory's cases are copies of one that was really answered, each under an id of its own.
"""

import random
import sqlite3
import statistics
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import httpx

from benchmarks import made_up_claims
from benchmarks.benchmark import Conditions, Row
from benchmarks.measuring import command_cost, timed
from benchmarks.memory import COLUMNS, train_tiny_model
from benchmarks.server import start_server

_GOAL_MILLISECONDS = 200
_REVIEWERS = 5
_TIMED_CASES = 100
_LONGEST_LIFE_SECONDS = 1.5
_ANSWERS = ("dent", "scratch", "crack")


class _Service:
    """A server that can be killed and started again, on a new port of this machine."""

    def __init__(self, *arguments: str) -> None:
        self._arguments = arguments
        self.process, self.address = start_server(*arguments)

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()

    def start_again(self) -> None:
        self.process, self.address = start_server(*self._arguments)


def run(conditions: Conditions) -> list[Row]:
    """Times the routes beside a busy `serve`, and then kills both servers while reviewers work."""
    scratch = conditions.scratch
    case_count = conditions.size(100_000, smoke=2000)
    kill_count = conditions.size(20, smoke=2)
    run_flag = f"--run={train_tiny_model(scratch)}"
    memory_flag = f"--memory={scratch}/memory"
    new_cases = made_up_claims.write_claims(200, scratch / "new", first_id=1000)
    command_cost("predict", run_flag, *new_cases, memory_flag, f"--out={scratch}/answers.csv")
    database = scratch / "memory" / "memory.sqlite"
    _copy_first_queued_case(database, case_count)
    photos = [path.read_bytes() for path in (scratch / "new").rglob("*_front.jpg")]

    serve = _Service("serve", run_flag, memory_flag)
    review = _Service("review", memory_flag)
    is_over = threading.Event()
    try:
        with ThreadPoolExecutor(1 + _REVIEWERS) as threads:
            try:
                answered = threads.submit(_send_cases, serve, photos, is_over)
                milliseconds = _time_routes(review)
                working = [
                    threads.submit(_review, review, f"reviewer {number}", is_over)
                    for number in range(_REVIEWERS)
                ]
                for _ in range(kill_count):
                    time.sleep(random.uniform(0.5, 1) * _LONGEST_LIFE_SECONDS)
                    serve.kill()
                    review.kill()
                    serve.start_again()
                    review.start_again()
            finally:
                is_over.set()
    finally:
        serve.kill()
        review.kill()

    acknowledged = [decision for reviewer in working for decision in reviewer.result()]
    with closing(sqlite3.connect(database)) as opened:
        assert opened.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        stored = opened.execute("SELECT answer, reviewer, note FROM decisions").fetchall()
        stored_ids = {case.decode() for (case,) in opened.execute("SELECT bag_id FROM answers")}
    sizes = f"{case_count:,} open cases, beside a busy `serve`"
    rows = [
        Row(
            work=work,
            against="the goal",
            ours=ours,
            peer=_GOAL_MILLISECONDS,
            unit="ms",
            at_most=goal,
            sizes=sizes,
        )
        for work, (ours, goal) in milliseconds.items()
    ]
    outcomes: list[tuple[str, Collection[object], Collection[object]]] = [
        ("Decisions", acknowledged, stored),
        ("Answers", answered.result(), stored_ids),
    ]
    for what, told, kept in outcomes:
        rows.append(
            Row(
                work=f"{what} that are in the memory",
                against="those that were acknowledged",
                ours=len(set(told).intersection(kept)),
                peer=len(told),
                unit="",
                at_least=1,
                sizes=f"{_REVIEWERS} reviewers; both servers killed {kill_count} times",
            )
        )
    return rows


def _copy_first_queued_case(database: Path, copies: int) -> None:
    """Adds open cases with the first one's answer, card and photos, and random priorities."""
    statements = [
        "INSERT INTO answers SELECT :copy, :id, time, reasons, content, cells "
        "FROM answers WHERE number = :first",
        "INSERT INTO queue SELECT :copy, :id, time, questionnaire, reasons, :copy % 20 = 0, tier, "
        ":priority, state, NULL, NULL, NULL, NULL FROM queue WHERE answer = :first",
        "INSERT INTO cards SELECT :copy, saved_cells, card FROM cards WHERE answer = :first",
        "INSERT INTO kept_photos SELECT :copy, position, view, name, prepared, large "
        "FROM kept_photos WHERE answer = :first",
    ]
    with closing(sqlite3.connect(database)) as opened, opened:
        (first,) = opened.execute("SELECT min(answer) FROM queue").fetchone()
        (last,) = opened.execute("SELECT max(number) FROM answers").fetchone()
        values = [
            {"first": first, "copy": copy, "id": b"old%d" % copy, "priority": random.random()}
            for copy in range(last + 1, last + 1 + copies)
        ]
        for statement in statements:
            opened.executemany(statement, values)


def _send_cases(serve: _Service, photos: list[bytes], is_over: threading.Event) -> list[str]:
    """Sends one new case after another, and returns the ids of those that were answered."""
    answered = []
    with httpx.Client(timeout=60, trust_env=False) as client:
        for number in count():
            if is_over.is_set():
                break
            fields = COLUMNS | {"bag_id": f"sent{number}"}
            files = {"front": photos[number % len(photos)]}
            if _post(client, f"{serve.address}/predict", data=fields, files=files):
                answered.append(fields["bag_id"])
    return answered


def _review(review: _Service, name: str, is_over: threading.Event) -> list[tuple[int, str, str]]:
    """Decides one case after another. Returns the case, name and note of each acknowledged one."""
    acknowledged = []
    with httpx.Client(timeout=60, trust_env=False) as client:
        while not is_over.is_set():
            who = {"reviewer": name, "tab": name}
            if reply := _post(client, f"{review.address}/api/next", json=who):
                case = reply["case"]
                decision = who | _decision(case)
                address = f"{review.address}/api/cases/{case['number']}/decision"
                if _post(client, address, json=decision):
                    acknowledged.append((case["number"], name, decision["note"]))
    return acknowledged


def _decision(case: dict[str, Any]) -> dict[str, Any]:
    answers = [random.choice(_ANSWERS)]
    return {
        "version": case["version"],
        "verdict": "answered",
        "answers": answers,
        "note": str(random.random()),
    }


def _post(client: httpx.Client, address: str, **body: Any) -> Any:
    """Returns the reply, or after a short wait None, if the server is gone or not ready."""
    with suppress(httpx.HTTPError):
        return client.post(address, **body).raise_for_status().json()
    time.sleep(0.05)
    return None


def _time_routes(review: _Service) -> dict[str, tuple[float, float | None]]:
    """Returns the milliseconds of each thing that a person waits for, with any goal."""
    who = {"reviewer": "timer", "tab": "timer"}
    with httpx.Client(base_url=f"{review.address}/api", timeout=60, trust_env=False) as client:
        case = client.post("next", json=who).raise_for_status().json()["case"]

        def decide_and_take_next() -> None:
            nonlocal case
            client.post(
                f"cases/{case['number']}/decision", json=who | _decision(case)
            ).raise_for_status()
            case = client.post("next", json=who).raise_for_status().json()["case"]

        def milliseconds(work: Callable[[], object], repeats: int) -> list[float]:
            return [1000 * timed(work).seconds for _ in range(repeats)]

        def to_get(route: str) -> float:
            return statistics.median(milliseconds(lambda: client.get(route).raise_for_status(), 5))

        times = milliseconds(decide_and_take_next, _TIMED_CASES)
        return {
            "From Confirm to the next case, the median": (statistics.median(times), 1),
            "The same, the 95th percentile": (statistics.quantiles(times, n=20)[-1], 1),
            "A search of the list": (to_get("cases?listed=all&search=old777"), None),
            "The lead's figures": (to_get("weeks"), None),
        }
