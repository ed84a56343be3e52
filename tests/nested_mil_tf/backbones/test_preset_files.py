"""The hub's real client against a small hub on the loopback interface."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from nested_mil_tf.backbones import preset_files
from nested_mil_tf.backbones.building import load_or_build
from nested_mil_tf.backbones.catalogue import BACKBONES, load_backbone, spec_for
from nested_mil_tf.backbones.checksums import CHECKSUMS
from nested_mil_tf.backbones.preset_files import local_preset, preset_json
from nested_mil_tf.methods.miml.captions import sentence_vectors
from nested_mil_tf.options import CONFIG_FLAGS
from tf_records.errors import InputError

REPOSITORY, PRESET = "some/model", "hf://some/model"
OLD, NEW = "a" * 40, "b" * 40
NEEDED = {"config.json", "model.safetensors", "vocab.txt"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        if hub.silent:
            hub.closing.wait(10)
            return
        kind, revision, file, *_ = [*path.partition(REPOSITORY)[2].split("/")[1:], "", "", ""]
        commit = NEW if revision in ("", "main") else revision
        files = {name: json.dumps({"of": commit}) for name in (*NEEDED, "pytorch_model.bin")}
        if commit not in hub.commits:
            self.answer(404, "", {"X-Error-Code": "RevisionNotFound"})
        elif kind == "resolve":
            etag = hashlib.sha1((commit + file).encode()).hexdigest()
            self.answer(200, files[file], {"X-Repo-Commit": commit, "ETag": etag})
        elif kind == "tree":
            listed = [
                {"type": "file", "path": name, "size": len(text), "oid": commit}
                for name, text in files.items()
            ]
            self.answer(200, json.dumps(listed), {})
        else:
            self.answer(200, json.dumps({"id": REPOSITORY, "sha": commit}), {})

    do_HEAD = do_GET

    def answer(self, status, text, headers):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(text)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits, self.requests = {OLD, NEW}, []
        self.silent, self.closing = False, threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = Hub()
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    for commit in (OLD, NEW):
        digest = hashlib.sha256(json.dumps({"of": commit}).encode()).hexdigest()
        monkeypatch.setitem(CHECKSUMS, commit, {"model.safetensors": digest})
    yield server
    server.close()


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def commit_of(folder):
    return json.loads(Path(folder, "model.safetensors").read_text())["of"]


@pytest.mark.parametrize(("revision", "commit"), [(None, NEW), (OLD, OLD)])
def test_a_revision_is_fetched_once_and_then_the_hub_is_asked_nothing(hub, revision, commit):
    folder = local_preset(PRESET, revision)
    assert (names_in(folder), commit_of(folder)) == (NEEDED, commit)
    hub.requests.clear()
    assert (local_preset(PRESET, revision), hub.requests) == (folder, [])


def test_a_cached_main_branch_does_not_displace_the_pin(hub):
    local_preset(PRESET)
    assert commit_of(local_preset(PRESET, OLD)) == OLD


def test_a_mirrors_main_branch_will_do_only_if_it_has_the_pinned_bytes(hub, monkeypatch):
    hub.commits.remove(OLD)
    with pytest.raises(ValueError, match=f"checksum of revision {OLD}"):
        local_preset(PRESET, OLD)
    monkeypatch.setitem(CHECKSUMS, OLD, CHECKSUMS[NEW])
    assert commit_of(local_preset(PRESET, OLD)) == NEW


def test_a_cached_main_branch_is_refused_without_a_network_too(hub):
    local_preset(PRESET)
    hub.close()
    with pytest.raises(ValueError, match="checksum"):
        local_preset(PRESET, OLD)


def test_damaged_bytes_in_the_cache_are_replaced(hub):
    Path(local_preset(PRESET, OLD), "model.safetensors").write_text("other weights")
    assert commit_of(local_preset(PRESET, OLD)) == OLD


def test_a_mirror_with_other_bytes_is_named_and_another_hub_helps(hub):
    hub.commits.remove(OLD)
    with pytest.raises(ValueError, match=f"again from {constants.ENDPOINT}; set HF_ENDPOINT"):
        local_preset(PRESET, OLD)
    hub.commits.add(OLD)
    assert commit_of(local_preset(PRESET, OLD)) == OLD


@pytest.mark.parametrize(
    "name", [*(spec.name for spec in BACKBONES if hasattr(spec.weights, "revision")), "captions"]
)
def test_every_default_download_refuses_other_bytes_and_keeps_no_copy(name, tmp_path, monkeypatch):
    for file in (*NEEDED, "1_Pooling/config.json"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("{}")
    monkeypatch.setattr(preset_files, "_snapshot", lambda *_: str(tmp_path))
    monkeypatch.setattr(preset_files, "_hub_answers", lambda _: False)
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="does not have the checksum"):
        if name == "captions":
            sentence_vectors(CONFIG_FLAGS["caption_encoder"].default, ["a dent"])
        else:
            load_backbone(name, 224)
    assert not (tmp_path / "cache").exists()


def test_a_copy_converted_before_there_were_checksums_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path))
    unchecked, right = (load_backbone("small_cnn", 16, seed) for seed in (0, 1))
    stem = tmp_path / "backbones" / "resnet18-160-e1c2d2ea"
    unchecked.save(str(stem))
    assert load_or_build(spec_for("resnet18"), 160, lambda: right) is right


def test_reading_a_description_fetches_no_weights_and_they_follow_later(hub):
    assert preset_json(PRESET, "config.json") == {"of": NEW}
    assert preset_json(PRESET, "absent.json") is None
    assert not any("safetensors" in request for request in hub.requests)
    assert names_in(local_preset(PRESET)) == NEEDED


def test_a_cache_that_another_program_half_filled_is_completed(hub):
    huggingface_hub.hf_hub_download(REPOSITORY, "config.json")
    assert names_in(local_preset(PRESET)) == NEEDED


@pytest.mark.parametrize("revision", [None, NEW])
@pytest.mark.parametrize("network", ["refusing", "silent"])
def test_a_cache_filled_file_by_file_loads_soon_without_a_network(
    hub, monkeypatch, network, revision
):
    monkeypatch.setattr(preset_files, "_PATIENCE_SECONDS", 0.2)
    for name in NEEDED:
        huggingface_hub.hf_hub_download(REPOSITORY, name)
    hub.silent = True
    if network == "refusing":
        hub.close()
    start = time.monotonic()
    assert names_in(local_preset(PRESET, revision)) == NEEDED
    assert time.monotonic() - start < 5


def test_an_empty_cache_and_no_network_is_an_error(hub):
    hub.close()
    with pytest.raises(errors.LocalEntryNotFoundError):
        local_preset(PRESET)
