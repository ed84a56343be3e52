"""`serve`, as a process on a port of this machine."""

import io
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pillow_heif
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.serving import batcher, server
from nested_mil_tf.serving.access import checked_token, refuse_web_pages
from nested_mil_tf.serving.options import ServerOptions
from tests.commands import samples
from tests.commands.samples import read_rows, serving, write_rows

TOKEN = {"Authorization": f"Bearer {samples.TOKEN}"}


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    """Gives a run that answers an amount from photos and a column, with its predictions."""
    folder = tmp_path_factory.mktemp("priced")
    rows = read_rows(samples.priced_claims(folder))
    source = write_rows(folder / "m.csv", [r | {"age": f"{int(r['bag_id']) % 7},5"} for r in rows])
    reading = mil.SourceOptions(value_column="price", input_columns=("age",))
    mil.records(source, folder / "records", reading)
    options = mil.TrainOptions(recipe="quick", epochs=5, **samples.FROZEN)
    mil.train(folder / "records", folder / "run", options)
    mil.predict(source, folder / "out.csv", run=folder / "run")
    return SimpleNamespace(source=source, run=folder / "run", predictions=folder / "out.csv")


@pytest.fixture(scope="module")
def client(priced):
    with serving(
        run=priced.run, max_request_mb=1, max_queue=8, allowed_hosts="proxy.example"
    ) as started:
        yield started.client


def form(made, case):
    """Returns the keywords for httpx that send this case of the source."""
    rows = [row for row in read_rows(made.source) if row["bag_id"] == case]
    files = [
        (r["sub_bag"], (r["path"], (made.source.parent / r["path"]).read_bytes())) for r in rows
    ]
    return {"files": files, "data": {n: rows[0][n] for n in ("bag_id", "age") if n in rows[0]}}


def assert_predicts_answers(client, made):
    """Asks about every case, six at a time, and compares each reply with its row from `predict`."""
    expected = read_rows(made.predictions)

    def ask(row):
        return client.post("/predict", **form(made, row["bag_id"])).json()

    with ThreadPoolExecutor(6) as clients:
        for reply, row in zip(clients.map(ask, expected), expected, strict=True):
            assert reply.pop("review_priority") >= 0
            assert list(reply) == [name for name in row if name != "review_rank"]
            for name, cell in reply.items():
                if isinstance(cell, float):
                    assert cell == pytest.approx(float(row[name]), rel=1e-4, abs=1e-4)
                else:
                    assert str(cell).lower() == row[name]


@contextmanager
def half_sent(client, request):
    """Gives a function that sends the rest, and returns the reply's status."""
    body = request.read()
    head = "".join(
        f"{name}: {value}\r\n" for name, value in (dict(request.headers) | TOKEN).items()
    )
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(f"POST /predict HTTP/1.1\r\n{head}\r\n".encode() + body[:20])

        def finish():
            connection.sendall(body[20:])
            return int(connection.recv(4096).split()[1])

        yield finish


def wait_for(client, line):
    """Waits until /metrics has the line."""
    deadline = time.monotonic() + 30
    while line not in client.get("/metrics").text:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_no_address_in_a_request_is_fetched(client, priced, host):
    photo = form(priced, "001")["files"][0][1][1]
    host.files = {"/a.png": photo}
    address = f"{host.url}/a.png"
    for field in ("front", "photo", "path", "source", "cases", "bag_id", "age"):
        for text in (address, f"['{address}']"):
            client.post("/predict", files={field: (None, text)})
            client.post("/predict", data={field: text}, files={"side": ("a.png", photo)})
    client.post("/predict", json={"path": address}, params={"source": address})
    reply = client.post("/predict", files={"front": (address, address.encode())}).json()
    assert reply["left_out"][0]["reason"] == "not a photo"
    assert not host.hits


def test_concurrent_clients_get_predicts_answers(client, priced):
    assert_predicts_answers(client, priced)
    assert re.search(
        r'nested_mil_review_reasons_total{reason="no_answer"} \d', client.get("/metrics").text
    )
    schema = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    assert {"front", "side", "photo", "age"} < set(
        schema["content"]["multipart/form-data"]["schema"]["properties"]
    )


def test_heic_evidence_a_bad_photo_and_columns_alone(client, priced):
    photo, heic = Image.open(priced.source.parent / "2_0.png"), io.BytesIO()
    pillow_heif.from_pillow(photo).save(heic)
    files = [("photo", ("a.heic", heic.getvalue())), ("side", ("/etc/hosts", b"no photo"))]
    reply = client.post("/predict?explain=true", files=files, data={"age": "", "note": "x"}).json()
    assert reply["value"] > 500 and (reply["photos_used"], reply["photos_rejected"]) == (1, 1)
    assert [item["name"] for item in reply["left_out"]] == ["note", "/etc/hosts"]
    assert {("photo", "front"), ("region", "front")} < {
        (e["kind"], e["sub_bag"]) for e in reply["evidence"]
    }
    alone = client.post("/predict", data={"age": "3"}).json()
    assert (alone["status"], alone["photos_used"]) == ("ok", 0)
    nothing = client.post("/predict", files=files[1:]).json()
    assert (nothing["status"], nothing["value"]) == ("all_photos_rejected", None)


@pytest.mark.parametrize(
    ("request_", "code", "expected"),
    [
        ({"files": {"roof": b"x"}}, 422, "'roof' is unknown"),
        ({"data": {"front": "2_0.png"}}, 422, "opens no path"),
        ({"files": {"front": b"x"}, "data": {"agee": "1"}}, 422, "lacks the columns 'age'"),
        ({"json": {"front": "x"}}, 422, "has no photo"),
        ({"files": {"front": bytes(2**21)}}, 413, "limit of 1 MB"),
        ({"headers": {"Authorization": "Bearer no"}}, 401, "Bearer TOKEN"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
    ],
)
def test_refusals_say_why(client, request_, code, expected):
    reply = client.post("/predict", **request_)
    assert reply.status_code == code and expected in reply.json()["detail"]


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "shop.example"}, 400),
        ({"Host": "localhost.shop.example", "Origin": "http://localhost.shop.example"}, 400),
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "https://proxy.example.shop.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "proxy.example"}, 200),
        ({"Origin": "https://proxy.example:8443"}, 200),
    ],
)
def test_a_foreign_host_or_origin_is_refused_on_every_route(client, headers, code):
    replies = [client.get(route, headers=headers) for route in ("/health", "/openapi.json")]
    replies.append(client.post("/predict", data={"age": "3"}, headers=headers))
    assert [reply.status_code for reply in replies] == [code] * 3


@pytest.mark.parametrize(("allowed", "code"), [((), 200), (("other.example",), 400)])
def test_a_container_answers_to_any_name_unless_told_its_own_and_to_no_page(allowed, code):
    app = FastAPI()
    refuse_web_pages(app, ServerOptions(host="0.0.0.0", allowed_hosts=allowed))
    in_process = TestClient(app, "http://model.internal")
    assert in_process.get("/docs").status_code == code
    assert in_process.get("/docs", headers={"Origin": "https://shop.example"}).is_client_error


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "models.example"])
def test_beyond_loopback_nothing_is_bound_without_a_token(monkeypatch, host):
    monkeypatch.delenv("NESTED_MIL_TOKEN", raising=False)
    monkeypatch.setattr(server, "open_port", lambda _: pytest.fail("It would have listened."))
    with pytest.raises(mil.InputError, match="needs a token"):
        server.run_server(None, ServerOptions(host=host))
    assert checked_token(ServerOptions(host=host, token="sesame")) == "sesame"
    assert not any(checked_token(ServerOptions(host=local)) for local in ("::1", "localhost"))


def test_a_form_cut_anywhere_gets_no_answer(client, priced):
    request = client.build_request("POST", "/predict", **form(priced, "001"))
    body, headers = request.read(), {"Content-Type": request.headers["Content-Type"]}
    between_parts = [found.start() for found in re.finditer(b"Content-Disposition", body)]
    for end in (0, *between_parts, *range(1, len(body) - 3, 97), len(body) - 3):
        reply = client.post("/predict", content=body[:end], headers=headers)
        assert reply.status_code == 422 and "cut short" in reply.json()["detail"]
    in_pieces = iter([body[:-9], body[-9:-2]])
    assert client.post("/predict", content=in_pieces, headers=headers).status_code == 200


def test_a_failed_warm_up_ends_the_server(priced, monkeypatch):
    def fail(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(batcher, "answers", fail)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(mil.InputError, match=r"failed to warm up.*no room"):
        server.run_server(ModelChoice(str(priced.run)), ServerOptions(port=0))


def test_a_body_of_no_stated_length_is_cut_off(client):
    request = client.build_request("POST", "/predict", files={"front": bytes(2**21)})
    headers = {"Content-Type": request.headers["Content-Type"]}
    assert (
        client.post("/predict", content=iter([request.read()]), headers=headers).status_code == 413
    )


@pytest.mark.slow
def test_a_full_queue_refuses_and_sigterm_finishes_what_is_in_flight(nested):
    with serving(saved_model=nested.export, max_queue=1) as started:
        client = started.client
        asked = form(nested, "001")
        assert client.post("/predict", **asked).json()["label"] == "green"
        assert 'nested_mil_answers_total{label="green"} 1.0' in client.get("/metrics").text
        with half_sent(client, client.build_request("POST", "/predict", **asked)) as finish:
            wait_for(client, "nested_mil_cases_in_progress 1.0")
            assert client.post("/predict", **asked).status_code == 503
            started.process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            assert finish() == 200
        assert started.process.wait(30) == 0
