"""`records` from photos on a web server, against fetching them one by one first."""

import threading
import time
import urllib.request
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

import nested_mil_tf as mil
from benchmarks.benchmark import Conditions, Row
from benchmarks.manifests import made_up_manifest
from benchmarks.measuring import median_seconds

_LATENCY_SECONDS = 0.05


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _SlowFiles(SimpleHTTPRequestHandler):
    """Serves a folder as a distant host would."""

    def do_GET(self) -> None:
        time.sleep(_LATENCY_SECONDS)
        super().do_GET()

    def log_message(self, *arguments: object) -> None:
        pass


def run(conditions: Conditions) -> list[Row]:
    """Times both ways from a server on the loopback address, which shares this process."""
    count = conditions.size(300, smoke=32)
    folder = conditions.scratch / "photos"
    patches = np.random.default_rng(0).integers(256, size=(count, 30, 40, 3), dtype=np.uint8)
    manifest = made_up_manifest((Image.fromarray(p).resize((400, 300)) for p in patches), folder)
    photos = list(folder.glob("*.jpg"))
    kilobytes = sum(path.stat().st_size for path in photos) / count / 1e3
    records = conditions.scratch / "records"

    with _Server(("127.0.0.1", 0), partial(_SlowFiles, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"

        def one_by_one() -> None:
            for path in photos:
                with urllib.request.urlopen(f"{root}/{path.name}") as reply:
                    path.write_bytes(reply.read())
            mil.records(manifest, records)

        ours, peer = median_seconds(
            lambda: mil.records(f"{root}/{manifest.name}", records),
            one_by_one,
            repeats=conditions.repeats,
        )
        server.shutdown()
    return [
        Row(
            work="`records` from photos at addresses",
            against="fetching them one by one",
            ours=ours,
            peer=peer,
            unit="s",
            lower_wins=True,
            sizes=f"{count} photos of {kilobytes:.0f} KB, {1000 * _LATENCY_SECONDS:.0f} ms away",
        )
    ]
