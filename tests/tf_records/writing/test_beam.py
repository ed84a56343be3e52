"""Beam's default local runner downloads a program, so these tests name FnApiRunner."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nested_mil_tf as mil
from tests.tf_records.builders import alternating_bags, source_of, vector_bag
from tf_records.records import Records, tf_example
from tf_records.sources import read_source
from tf_records.writing import beam_shards
from tf_records.writing.beam_shards import BeamJob
from tf_records.writing.writer import write_records


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(beam_shards, "SHARD_BYTES", 2**20)


@pytest.fixture
def manifest(tmp_path):
    """24 bags of mixed configurations. Three photos are missing, and with them all of bag 12."""
    random = np.random.default_rng(0)
    rows = ["bag_id,sub_bag,path,label,city"]
    for bag in reversed(range(24)):
        for view in ("top", "front")[: 1 + bag % 2]:
            name = f"{bag}_{view}.png"
            if name not in ("3_top.png", "12_top.png", "21_front.png"):
                Image.fromarray(random.integers(256, size=(8, 8, 3), dtype="u1")).save(
                    tmp_path / name
                )
            rows.append(f"{bag},{view},{name},class_{bag % 3},city_{bag}")
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    return tmp_path / "manifest.csv"


@pytest.fixture
def features(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 2))
    rows = [f"{row // 2},class_{row // 2 % 2},{x},{y}" for row, (x, y) in enumerate(values)]
    (tmp_path / "features.csv").write_text("\n".join(["bag_id,label,x,y", *rows]))
    return tmp_path / "features.csv"


def assert_same_as_local(source, folder):
    mil.records(source, folder.with_name("local"))
    local, other = Records(str(folder.with_name("local"))), Records(str(folder))
    assert (other.schema, other.info) == (local.schema, local.info)
    for position, (ours, theirs) in enumerate(zip(other.entries, local.entries, strict=True)):
        assert replace(ours, shard=theirs.shard, offset=theirs.offset) == theirs
        assert tf_example.serialise(other.read(position)) == tf_example.serialise(
            local.read(position)
        )
    kinds = {(entry.shard, entry.split) for entry in other.entries}
    names = {path.name for path in folder.iterdir()}
    others = {path.name for path in Path(local.folder).iterdir() if path.suffix != ".tfrecord"}
    assert sorted(names - others) == sorted(shard for shard, _ in kinds)
    assert others < names
    rejections = [Path(each.folder, "rejections.csv").read_text() for each in (local, other)]
    assert rejections[0] == rejections[1]


class StandInJob(BeamJob):
    """Calls `attempt` where a runner would call the worker."""

    def __init__(self, attempt):
        self._attempt = attempt

    def _run(self, batches, stored_size):
        for batch in reversed(batches):
            self._attempt(batch, stored_size)


def test_failed_and_repeated_attempts_leave_no_trace(manifest, tmp_path, monkeypatch):
    def die(*_):
        raise MemoryError

    def fail_then_run_twice(batch, stored_size):
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr(beam_shards.storage, "write_bytes", die)
            beam_shards.write_batch(batch, stored_size)
        for shard in Path(batch).glob("*/*.tfrecord"):
            shard.write_bytes(b"half")
        beam_shards.write_batch(batch, stored_size)
        beam_shards.write_batch(batch, stored_size)

    job = StandInJob(fail_then_run_twice)
    written = write_records(read_source(str(manifest)), str(tmp_path / "beam"), 448, 0.1, job)
    assert (len(written.entries), written.info.rejected_photos) == (23, 3)
    assert_same_as_local(manifest, tmp_path / "beam")


def test_many_configurations_share_a_shard_a_split(tmp_path):
    random = np.random.default_rng(0)
    counts = [{"v0": 1} | {f"v{v}": random.integers(2) for v in range(1, 8)} for _ in range(1000)]
    source = source_of(alternating_bags(vector_bag, counts, split=None))
    fingerprints = set()
    for name, job in (("local", None), ("beam", StandInJob(beam_shards.write_batch))):
        written = write_records(source, str(tmp_path / name), 448, 0.1, job)
        fingerprints.add(written.info.fingerprint)
        assert len(list((tmp_path / name).glob("*.tfrecord"))) == 3
    assert len(fingerprints) == 1


def test_a_job_that_drops_work_makes_no_records(manifest, tmp_path):
    job = StandInJob(lambda *_: None)
    with pytest.raises(OSError, match="no worker finished"):
        write_records(read_source(str(manifest)), str(tmp_path / "beam"), 448, 0.1, job)
    assert not list(tmp_path.glob("*beam*"))


def test_without_beam_the_extra_is_named(features, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    with pytest.raises(mil.InputError, match=r"nested-mil\[beam\]"):
        mil.records(features, tmp_path / "beam", beam_runner="FnApiRunner")


def test_options_need_a_runner(features, tmp_path):
    with pytest.raises(mil.InputError, match="Give --beam_runner too"):
        mil.records(features, tmp_path / "beam", beam_options="--job_name=a")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("manifest", ""),
        ("features", ""),
        ("manifest", "--direct_num_workers=2 --direct_running_mode=multi_processing"),
    ],
)
def test_beam_writes_the_same_records(kind, options, request, tmp_path, monkeypatch):
    pytest.importorskip("apache_beam")
    source = request.getfixturevalue(kind)
    monkeypatch.chdir(tmp_path)
    mil.records(source, "beam", beam_runner="FnApiRunner", beam_options=options)
    assert_same_as_local(source, tmp_path / "beam")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runner", "options"),
    [("Nonesuch", ""), ("FnApiRunner", "--direct_num_workers=many"), ("FnApiRunner", "'open")],
)
def test_a_bad_runner_or_option_is_refused(runner, options, features, tmp_path):
    pytest.importorskip("apache_beam")
    with pytest.raises(mil.InputError, match=f"Beam refuses --beam_runner={runner}"):
        mil.records(features, tmp_path / "beam", beam_runner=runner, beam_options=options)


@pytest.mark.slow
def test_a_failed_job_keeps_the_old_records(features, tmp_path, monkeypatch):
    pytest.importorskip("apache_beam")
    mil.records(features, tmp_path / "beam")
    monkeypatch.setattr(beam_shards, "prepare_bag", None)
    with pytest.raises(OSError, match=r"The Beam job failed .*not callable"):
        mil.records(features, tmp_path / "beam", beam_runner="FnApiRunner")
    assert_same_as_local(features, tmp_path / "beam")
