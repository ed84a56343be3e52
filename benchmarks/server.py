"""`serve` under real clients on the same cores, against the same model without HTTP."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import httpx

import nested_mil_tf as mil
from benchmarks.benchmark import Conditions, Row
from benchmarks.manifests import read_manifest, some_bags, write_manifest
from benchmarks.measuring import median_seconds, resident_bytes
from benchmarks.training_parts import records_of
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.model_choice import ModelChoice
from tf_records.bag import Bag
from tf_records.photos.prepared_bags import prepare_bag
from tf_records.records import Records
from tf_records.schema import Schema
from tf_records.sources import read_source

Form = dict[str, Any]
"""A request, as the keywords of `httpx.Client.post`."""

_CLIENTS = 8
_BAD_FORMS: list[Form] = [
    {"files": {"front": b"no photo"}},
    {"files": {"nowhere": b"x"}},
    {"data": {"front": "a.jpg"}},
    {"files": {"front": bytes(2**21)}},
]
_REFUSALS = (httpx.codes.REQUEST_ENTITY_TOO_LARGE, httpx.codes.UNPROCESSABLE_ENTITY)
# The test of memory needs many requests, and so a quick model.
_SIDE_FOR_MEMORY = 32


class _Server(NamedTuple):
    """A running `serve`, and a client of it."""

    client: httpx.Client
    process_id: int


def run(conditions: Conditions) -> list[Row]:
    """Trains on half of some cases, and sends the other half to the server."""
    count = conditions.size(64, smoke=12)
    photos = some_bags(read_manifest(conditions.shapes), 2 * count)
    is_new = photos["bag_id"].isin(photos["bag_id"].unique()[:count])
    records = records_of(photos[~is_new], conditions.scratch)
    source = write_manifest(photos[is_new].drop(columns="label"), conditions.scratch / "new.csv")
    bags = list(read_source(str(source), schema=Schema()).bags)
    return [
        *_speed_rows(records, source, bags, conditions),
        _memory_row(records, bags, conditions),
    ]


def _speed_rows(
    records: Records, source: Path, bags: Sequence[Bag], conditions: Conditions
) -> list[Row]:
    """Compares many clients with `predict`, and one client with the model alone.

    `bags` are the cases of the manifest `source`.
    """
    side = conditions.size(160, smoke=32)
    run_folder = _train(records, side, conditions.scratch)
    loaded = mil.load(run_folder)
    served = ModelChoice(run_folder).open()
    prepared = [prepare_bag(bag, served.card.stored_size).bag for bag in bags]
    forms = [_form_of(bag) for bag in bags]
    with serving(run_folder) as server:
        many_clients, by_predict, one_client, model_alone = median_seconds(
            lambda: _send(server, forms, _CLIENTS),
            lambda: loaded.predict(source),
            lambda: _send(server, forms, clients=1),
            lambda: [list(answers(served, [bag])) for bag in prepared],
            repeats=conditions.repeats,
        )
    sizes = f"ResNet-18 at {side} px, float32, {len(bags)} cases"
    return [
        Row(
            work=f"`serve`, {_CLIENTS} clients",
            against="`predict`, loaded",
            ours=len(bags) / many_clients,
            peer=len(bags) / by_predict,
            unit="cases/s",
            at_least=0.85,
            sizes=sizes,
        ),
        Row(
            work="`serve`, one case at a time",
            against="the model's graph alone",
            ours=1000 * one_client / len(bags),
            peer=1000 * model_alone / len(bags),
            unit="ms",
            at_most=1.3,
            sizes=sizes,
        ),
    ]


def _memory_row(records: Records, bags: Sequence[Bag], conditions: Conditions) -> Row:
    """Compares the server's memory after many good and bad requests with that after a fifth."""
    count = conditions.size(10_000, smoke=40)
    one_round = [*map(_form_of, bags), *_BAD_FORMS, *_BAD_FORMS]
    forms = list(islice(cycle(one_round), count))
    with serving(_train(records, _SIDE_FOR_MEMORY, conditions.scratch)) as server:
        _send(server, forms[: count // 5], _CLIENTS)
        early_bytes = resident_bytes(server.process_id)
        _send(server, forms[count // 5 :], _CLIENTS)
        late_bytes = resident_bytes(server.process_id)
    return Row(
        work=f"`serve`'s memory after {count:,} requests",
        against="after a fifth of them",
        ours=late_bytes / 2**20,
        peer=early_bytes / 2**20,
        unit="MB",
        at_most=1.05,
        sizes=f"ResNet-18 at {_SIDE_FOR_MEMORY} px; one request in nine is bad",
    )


def _train(records: Records, side: int, scratch: Path) -> Path:
    """Trains ResNet-18's head for one epoch at this image size, and returns the run's folder."""
    run_folder = scratch / f"run{side}"
    options = mil.TrainOptions(recipe="quick", epochs=1, image_size=side)
    mil.train(records.folder, run_folder, options)
    return run_folder


def _form_of(bag: Bag) -> Form:
    """Returns the request for a case whose photos are paths."""
    files = [(photo.sub_bag, Path(str(photo.content)).read_bytes()) for photo in bag.photos]
    return {"files": files}


def _send(server: _Server, forms: Sequence[Form], clients: int) -> None:
    """Sends the forms, so many at a time, and checks that only the bad ones are refused."""
    with ThreadPoolExecutor(clients) as pool:
        codes = pool.map(lambda form: server.client.post("/predict", **form).status_code, forms)
        for form, code in zip(forms, codes, strict=True):
            assert code == httpx.codes.OK or (form in _BAD_FORMS and code in _REFUSALS), code


def start_server(command: str, *flags: str) -> tuple[subprocess.Popen, str]:
    """Starts `serve` or `review` on a free port of this machine. Returns it, and its address."""
    words = [sys.executable, "-m", "launch.main", command, "--port=0", *flags]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
    assert process.stdout
    for line in process.stdout:
        if address := re.search(r"http://[\d.:]+", line):
            return process, address[0]
    raise RuntimeError(f"`{command}` did not start.")


@contextmanager
def serving(run_folder: Path, *more_flags: str) -> Iterator[_Server]:
    """Starts `serve` on a free port of this machine, yields it once it is ready, and stops it."""
    process, address = start_server(
        "serve", f"--run={run_folder}", "--max_request_mb=1", *more_flags
    )
    with process:
        try:
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                while client.get("/health").status_code != httpx.codes.OK:
                    time.sleep(0.02)
                yield _Server(client, process.pid)
        finally:
            process.terminate()
