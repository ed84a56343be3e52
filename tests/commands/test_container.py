"""The Dockerfile's commands, run without Docker."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from launch.main import main
from tests.commands.samples import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()
FLAG_FILE = "/etc/nested-mil.flags"


def words_of(instruction):
    return json.loads(re.search(rf"^{instruction} (\[.*\])$", DOCKERFILE, re.MULTILINE)[1])


@pytest.mark.parametrize(
    ("flags", "model"),
    [([], "/model"), (["--max_queue=4"], "/model"), (["--saved_model=/model/2"], "/model/2")],
)
def test_flags_for_docker_run_keep_the_model_unless_they_name_one(
    flags, model, tmp_path, monkeypatch
):
    def here(text):
        return text.replace(FLAG_FILE, str(tmp_path / "flags"))

    writing = re.search(rf"^RUN (.*{FLAG_FILE})$", DOCKERFILE, re.MULTILINE)[1]
    subprocess.run(here(writing), shell=True, check=True)
    served = []
    monkeypatch.setattr("launch.binary._start_logging", lambda _: None)
    monkeypatch.setattr("launch.serve.serve", lambda *given: served.extend(given))
    main([*map(here, words_of("ENTRYPOINT")[1:]), *flags])
    choice, options = served
    assert (choice.saved_model, options.host) == (model, "0.0.0.0")


@contextmanager
def answering(status):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize(("status", "proxy_status"), [(200, 502), (503, 200)])
def test_the_health_check_asks_the_servers_port_and_no_proxy(status, proxy_status, tmp_path):
    _, _, module, _ = words_of(" *CMD")
    with answering(status) as port, answering(proxy_status) as proxy:
        (tmp_path / "cmdline").write_text("\0".join([*words_of("ENTRYPOINT"), f"--port={port}"]))
        check = subprocess.run(
            [sys.executable, "-m", module.removeprefix("nested_mil_"), tmp_path / "cmdline"],
            cwd=ROOT,
            env=os.environ | {"http_proxy": f"http://127.0.0.1:{proxy}", "no_proxy": ""},
            capture_output=True,
        )
    assert (check.returncode, check.stderr) == (int(status != 200), b"")
