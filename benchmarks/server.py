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
from typing import Any

import httpx

import nested_mil_tf
from benchmarks.bench import Bench
from benchmarks.manifests import read_manifest, some_bags, write_manifest
from benchmarks.processes import gigabytes
from benchmarks.rows import Row
from benchmarks.timing import median_seconds
from benchmarks.training_parts import records_of
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.model_choice import ModelChoice
from tf_records.photos.prepared_bags import prepare_bag
from tf_records.sources import read_source

_CLIENTS = 8
_BAD_REQUESTS: list[dict[str, Any]] = [
    {"files": {"front": b"no photo"}},
    {"files": {"nowhere": b"x"}},
    {"data": {"front": "a.jpg"}},
    {"files": {"front": bytes(2**21)}},
]


def run(bench: Bench) -> list[Row]:
    count, requests = bench.size((64, 10_000), smoke=(12, 40))
    photos = some_bags(read_manifest(bench.shapes), 2 * count)
    is_new = photos["bag_id"].isin(photos["bag_id"].unique()[:count])
    records = records_of(photos[~is_new], bench.scratch)
    source = write_manifest(photos[is_new].drop(columns="label"), bench.scratch / "new.csv")
    bags = list(read_source(str(source), need_labels=False).bags)
    forms = [
        {"files": [(own.sub_bag, Path(str(own.content)).read_bytes()) for own in bag.photos]}
        for bag in bags
    ]

    def trained(size: int) -> Path:
        options = nested_mil_tf.TrainOptions(recipe="quick", epochs=1, image_size=size)
        nested_mil_tf.train(records.folder, bench.scratch / f"run{size}", options)
        return bench.scratch / f"run{size}"

    side = bench.size(160, smoke=32)
    folder = trained(side)
    loaded, served = nested_mil_tf.load(folder), ModelChoice(folder).open(for_requests=True)
    prepared = [prepare_bag(bag, served.card.stored_size).bag for bag in bags]
    with _serving(folder) as (client, _):
        together, predicting, alone, in_the_model = median_seconds(
            lambda: _ask(client, forms, _CLIENTS),
            lambda: loaded.predict(source),
            lambda: _ask(client, forms, 1),
            lambda: [list(answers(served, [bag])) for bag in prepared],
            repeats=bench.repeats,
        )
    with _serving(trained(32)) as (client, process):
        mixed = list(islice(cycle([*forms, *_BAD_REQUESTS * 2]), requests))
        _ask(client, mixed[: requests // 5], _CLIENTS)
        early = gigabytes(process, "VmRSS")
        _ask(client, mixed[requests // 5 :], _CLIENTS)
        late = gigabytes(process, "VmRSS")
    sizes = f"ResNet-18 at {side} px, float32, {len(bags)} cases"
    return [
        Row(
            work=f"`serve`, {_CLIENTS} clients",
            against="`predict`, loaded",
            ours=len(bags) / together,
            peer=len(bags) / predicting,
            unit="cases/s",
            at_least=0.85,
            sizes=sizes,
        ),
        Row(
            work="`serve`, one case at a time",
            against="the model's graph alone",
            ours=1000 * alone / len(bags),
            peer=1000 * in_the_model / len(bags),
            unit="ms",
            at_most=1.3,
            sizes=sizes,
        ),
        Row(
            work=f"`serve`'s memory after {requests:,} requests",
            against="after a fifth of them",
            ours=1024 * late,
            peer=1024 * early,
            unit="MB",
            at_most=1.05,
            sizes="ResNet-18 at 32 px; one request in nine is bad",
        ),
    ]


def _ask(client: httpx.Client, forms: Sequence[dict[str, Any]], clients: int) -> None:
    with ThreadPoolExecutor(clients) as pool:
        codes = pool.map(lambda form: client.post("/predict", **form).status_code, forms)
        for form, code in zip(forms, codes, strict=True):
            assert code == 200 or (form in _BAD_REQUESTS and code in (413, 422)), code


@contextmanager
def _serving(folder: Path) -> Iterator[tuple[httpx.Client, int]]:
    flags = [f"--run={folder}", "--port=0", "--max_request_mb=1"]
    command = [sys.executable, "-m", "nested_mil_launch.main", "serve", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            (address,) = re.findall(r"http://[\d.:]+", process.stdout.readline())
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                while client.get("/health").status_code != 200:
                    time.sleep(0.2)
                yield client, process.pid
        finally:
            process.terminate()
