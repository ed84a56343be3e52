"""Photos at addresses, from the test's own servers on the loopback address."""

import gzip
import logging
import os
import sys
import threading

import pytest

from tests import hosts
from tests.tf_records.builders import noise_photo
from tf_records.errors import InputError
from tf_records.photos import fetched_photos
from tf_records.photos.fetched_photos import with_photos_fetched
from tf_records.photos.prepared_bags import prepare_bag, prepare_bags
from tf_records.schema import Schema
from tf_records.sources import read_source
from tf_records.tables.memory_table import MemoryTable

PHOTO = noise_photo("a").content


def bags_of(cells):
    table = MemoryTable("photos", ["bag_id", "path"], list(enumerate(cells)))
    return read_source(table, schema=Schema()).bags


def outcomes(cells):
    """Returns each case's stored photo, or the reason why it has none."""
    return [
        case.rejections[0].reason if case.rejections else case.bag.photos[0].content
        for case in prepare_bags(bags_of(cells), 64)
    ]


def assert_each_fault_is_named(host, root):
    """Fetches files that fail in every way from the host's /bucket, which `root` must lead to."""
    expected = {
        "sound": (PHOTO, PHOTO, 1),
        "star*[1]": (PHOTO, PHOTO, 1),
        "busy_at_first": ([503, hosts.cut_short, PHOTO], PHOTO, 3),
        "absent": (404, "not found", 1),
        "private": (403, "forbidden", 1),
        "teapot": (418, "refused (HTTP 418)", 1),
        "busy": (503, "unavailable (HTTP 503)", 3),
        "cut": (hosts.cut_short, "connection broken", 3),
        "declared": (lambda r: r.send(b"", Content_Length=2**30), "too large (over 1 MB)", 1),
        "endless": (hosts.endless, "too large (over 1 MB)", 1),
        "page": (b"<p>Log in</p>", "not a photo", 1),
    }
    host.files = {f"/bucket/{name}": file for name, (file, _, _) in expected.items()}
    found = outcomes(f"{root}/{name}" for name in expected)
    assert found == [outcome for _, outcome, _ in expected.values()]
    assert host.hits == {f"/bucket/{name}": hits for name, (_, _, hits) in expected.items()}


def test_each_fault_is_named_and_only_passing_ones_are_tried_again(host):
    assert_each_fault_is_named(host, f"{host.url}/bucket")


@pytest.fixture
def bucket(scheme, host, monkeypatch, tmp_path):
    """Points the scheme's library at `host` alone, with made-up credentials."""
    pytest.importorskip({"s3": "s3fs", "gs": "gcsfs"}[scheme])
    import fsspec.config

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    settings = {"endpoint_url": host.url}
    if scheme == "s3":
        settings |= {"key": "made-up", "secret": "made-up"}
    else:
        from google.oauth2.credentials import Credentials

        # Given the token as text, gcsfs would ask Google when it expires.
        settings["token"] = Credentials("made-up")
    monkeypatch.setitem(fsspec.config.conf, scheme, settings)
    return settings


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_bucket_is_fetched_from_as_the_web_is(scheme, bucket, host, closed_port):
    assert_each_fault_is_named(host, f"{scheme}://bucket")
    assert all("made-up" in headers["Authorization"] for _, headers in host.requests)

    host.files = {"/bucket/a/m.csv": b"bag_id,path\n1,my #1.png", "/bucket/a/my #1.png": PHOTO}
    [case] = prepare_bags(read_source(f"{scheme}://bucket/a/m.csv", schema=Schema()).bags, 64)
    assert case.bag.photos[0].content == PHOTO

    bucket["endpoint_url"] = closed_port
    with pytest.raises(ConnectionError, match=f"{scheme}://bucket seems to be down"):
        outcomes([f"{scheme}://bucket/sound"])


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3"])
def test_a_public_bucket_needs_no_credentials_once_that_is_said(bucket, host):
    host.files = {"/bucket/a": PHOTO}
    del bucket["key"], bucket["secret"]
    with pytest.raises(InputError, match=r"Unable to locate credentials.*FSSPEC_S3_ANON"):
        outcomes(["s3://bucket/a"])
    bucket["anon"] = "true"
    assert outcomes(["s3://bucket/a"]) == [PHOTO]


def test_the_limit_holds_after_decompression_and_a_redirect_stays_on_the_web(host, tmp_path):
    (tmp_path / "a.png").write_bytes(PHOTO)
    host.files = {
        "/a": PHOTO,
        "/moved": lambda reply: reply.send(b"", 302, Location="/a"),
        "/packed": lambda reply: reply.send(gzip.compress(bytes(2**22)), Content_Encoding="gzip"),
        "/local": lambda reply: reply.send(b"", 302, Location=(tmp_path / "a.png").as_uri()),
        "/circle": lambda reply: reply.send(b"", 302, Location="/circle"),
    }
    astray = "redirected in a circle, or off the web"
    expected = [PHOTO, PHOTO, "too large (over 1 MB)", astray, astray]
    assert outcomes(host.url + path for path in host.files) == expected


def test_a_photo_that_is_silent_or_trickles_times_out(host, impatient):
    host.files = {"/silent": hosts.silent, "/trickling": hosts.trickling}
    assert outcomes(host.url + path for path in host.files) == ["timed out"] * 2


def test_many_failures_on_a_host_that_answers_for_others_are_only_rejected(host):
    def busy_once_the_other_is_fetched(reply):
        if not answered.is_set():
            all_have_asked.wait()
        answered.wait()
        reply.send(b"", 503)

    def sound(reply):
        all_have_asked.wait()
        reply.send(PHOTO)
        threading.Timer(0.1, answered.set).start()

    answered = threading.Event()
    all_have_asked = threading.Barrier(13, timeout=5)
    host.files = {"/a": sound} | {f"/{n}": busy_once_the_other_is_fetched for n in range(12)}
    found = outcomes(host.url + path for path in host.files)
    assert found == [PHOTO] + ["unavailable (HTTP 503)"] * 12


@pytest.mark.parametrize("fault", [503, hosts.silent])
def test_a_host_that_fails_for_every_photo_is_soon_given_up(fault, host, impatient):
    host.files = {f"/{number}": fault for number in range(1000)}
    with pytest.raises(ConnectionError, match=f"{host.url} seems to be down"):
        outcomes(f"{host.url}{path}?sig=SECRET" for path in host.files)
    assert len(host.hits) < 100


def test_photos_are_fetched_side_by_side_each_once_and_then_removed(host, monkeypatch):
    monkeypatch.setattr(fetched_photos, "_PHOTOS_AHEAD", 8)
    together = threading.Barrier(4, timeout=5)

    def once_all_have_asked(reply):
        together.wait()
        reply.send(PHOTO)

    host.files = {f"/{n}": once_all_have_asked if n < 4 else PHOTO for n in range(30)}
    paths = []
    for bag in with_photos_fetched(bags_of(host.url + path for path in [*host.files, "/0"])):
        paths.append(str(bag.photos[0].content))
        assert os.path.getsize(paths[-1]) == len(PHOTO)
    assert list(host.hits.values()) == [1] * 30
    assert not any(map(os.path.exists, paths[1:20]))


def test_an_address_is_sent_as_it_was_signed_and_logged_without_secrets(host, caplog):
    caplog.set_level(logging.DEBUG)
    host.files = {"/a~/b c.png": PHOTO}
    with_user = host.url.replace("//", "//me:SECRET@")
    assert outcomes([f"{with_user}/a%7E/b c.png?sig=SECRET%2F%3d"]) == [PHOTO]
    [(path, headers)] = host.requests
    assert (path, headers["Authorization"]) == (
        "/a%7E/b%20c.png?sig=SECRET%2F%3d",
        "Basic bWU6U0VDUkVU",
    )
    assert "b c.png" in caplog.text
    assert "SECRET" not in caplog.text


def test_no_other_scheme_chain_or_pattern_is_followed(host, tmp_path):
    (tmp_path / "a.png").write_bytes(PHOTO)
    host.files = {"/a.png": PHOTO}
    address = f"{host.url}/a.png"
    cells = [address.replace("http", "ftp"), f"local://{tmp_path}/a.png", f"zip://a::{address}"]
    assert all(reason.startswith("not at an address that is") for reason in outcomes(cells))
    assert outcomes([f"simplecache::{address}"]) == ["missing file"]
    assert not host.hits
    assert outcomes([f"{host.url}/*.png", f"{address}::{address}"]) == ["not found"] * 2
    assert outcomes(["http:///a.png"]) == ["not a valid address"]


def test_a_cell_may_list_addresses_and_paths(host):
    cell = f"a.png, {host.url}/b.png,w_9?sig=1|{host.url}/c {host.url}/front.png?size=9"
    [bag] = bags_of([cell])
    names = [photo.name.removeprefix(host.url).partition("~")[0] for photo in bag.photos]
    assert names == ["a.png", "/b.png,w_9", "/c", "/front.png?"]


def test_preparing_one_bag_as_the_server_does_fetches_nothing(host):
    host.files = {"/a.png": PHOTO}
    [bag] = bags_of([f"{host.url}/a.png"])
    assert prepare_bag(bag, 64).rejections
    assert not host.hits


@pytest.mark.parametrize(
    ("scheme", "package"), [("http", "aiohttp"), ("s3", "s3fs"), ("gs", "gcsfs")]
)
def test_a_missing_extra_is_named(scheme, package, closed_port, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf"needs {package}.*'nested-mil\[{scheme}\]'"):
        outcomes([closed_port.replace("http", scheme) + "/a.png"])
