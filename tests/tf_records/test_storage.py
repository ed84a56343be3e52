import errno
import os
import socket
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tf_records import storage
from tf_records.errors import InputError


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    settings = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), **environment}
    return subprocess.run(command, capture_output=True, text=True, env=settings)


@pytest.fixture(params=["plain", "model [v2] *?", "slash/", "backslash\\", "file://", "ram://"])
def folder(request, tmp_path):
    addresses = {"file://": f"file://{tmp_path}/a [1]", "ram://": f"ram://{uuid.uuid4().hex}"}
    return addresses.get(request.param, f"{tmp_path}/{request.param}")


def test_every_kind_of_path_keeps_one_contract(folder):
    assert storage.names_in(folder) == []
    with storage.atomic_write(folder) as building:
        storage.write_bytes(storage.join(building, "inner", "deep.bin"), b"0123456789")
        storage.write_bytes(storage.join(building, "empty"), b"")
        assert not storage.exists(folder)
    empty, deep = storage.files_under(folder)
    assert deep == storage.join(folder, "inner", "deep.bin")
    assert (storage.read_bytes(empty), storage.read_range(deep, 3, 4)) == (b"", b"3456")
    assert storage.read_range(deep, 8, 4) == b"89"
    storage.remove(storage.join(folder, "inner"))
    assert storage.names_in(folder) == ["empty"]
    with pytest.raises(InputError, match=r"deep\.bin is missing or damaged"):
        storage.read_range(deep, 0, 1)


def test_local_files_need_no_tensorflow(tmp_path):
    done = python(
        "import sys; from tf_records import storage\n"
        "from tf_records.records import tf_example\n"
        "from tf_records.tables import write\n"
        "storage.write_json(sys.argv[1], 7)\n"
        "print(storage.read_json(sys.argv[1]), 'tensorflow' in sys.modules)",
        tmp_path / "a.json",
    )
    assert done.stdout == "7 False\n"


def test_buckets_are_read_in_small_blocks_unless_the_user_says(monkeypatch):
    name = "GCS_READ_CACHE_BLOCK_SIZE_MB"
    monkeypatch.delenv(name)
    show = f"import os, tf_records; print(os.environ['{name}'])"
    assert (python(show).stdout, python(show, **{name: "8"}).stdout) == ("1\n", "8\n")


@pytest.mark.parametrize(
    "use",
    [storage.exists, storage.join, storage.names_in, storage.read_bytes, storage.check_writable],
)
def test_an_unknown_scheme_is_named(use):
    with pytest.raises(InputError, match=r"nonesuch://b/r is at nonesuch://.*Give a path"):
        use("nonesuch://b/r")


def test_litter_is_not_listed(tmp_path):
    for name in (".DS_Store", "Thumbs.db", "Desktop.ini", "._a.csv", "~$a.xlsx", "a.csv", ".env"):
        (tmp_path / name).touch()
    assert storage.names_in(str(tmp_path)) == [".env", "a.csv"]


def test_two_writers_of_one_path_do_not_mix(folder):
    path = storage.join(folder, "out")
    with storage.new_file(path) as first:
        first.write(b"first, ")
        storage.write_bytes(path, b"second")
        assert storage.read_bytes(path) == b"second"
        first.write(b"whole")
    assert storage.read_bytes(path) == b"first, whole"


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path):
    python(
        "import os, sys; from tf_records import storage\n"
        "with storage.new_file(sys.argv[1]): os._exit(1)",
        tmp_path / "out",
    )
    assert os.listdir(tmp_path) and storage.names_in(str(tmp_path)) == []
    storage.write_bytes(str(tmp_path / "out"), b"new")
    assert os.listdir(tmp_path) == ["out"]


def test_a_link_is_written_through_and_removed_alone(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with storage.atomic_write(str(tmp_path / "link")) as building:
        storage.write_bytes(storage.join(building, "a"), b"kept")
    storage.remove(str(tmp_path / "link"))
    assert (os.listdir(tmp_path), (tmp_path / "real" / "a").read_bytes()) == (["real"], b"kept")


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="a device or a pipe"):
        storage.write_bytes(str(tmp_path / "pipe"), b"")
    assert (tmp_path / "pipe").is_fifo()


def test_a_full_disk_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "out"
    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"out could not be written \(No space left.*free space"):
        storage.write_bytes(str(path), b"new")
    assert (os.listdir(tmp_path), path.read_text()) == (["out"], "earlier")


def test_a_lock_keeps_other_processes_out_and_leaves_nothing(tmp_path):
    take = (
        "import sys; from tf_records import storage\nwith storage.locked(sys.argv[1], 'Busy.'): 0"
    )
    with storage.locked(str(tmp_path / "run"), "unused"):
        assert python(take, tmp_path / "run").stderr.count("InputError: Busy.") == 1
        with pytest.raises(InputError, match="Still"), storage.locked(f"{tmp_path}/run/", "Still"):
            pass
    assert python(take, tmp_path / "run").returncode == 0
    assert os.listdir(tmp_path) == []


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_lock_that_another_machine_left_is_named_and_deleting_it_helps(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_flock)
    with storage.locked(str(tmp_path), "unused"):
        (lock_file,) = tmp_path.iterdir()
        marker = lock_file.read_text()
    lock_file.write_text(marker.replace(socket.gethostname(), "another-machine"))
    with pytest.raises(InputError) as refusal, storage.locked(str(tmp_path), "Busy."):
        pass
    assert str(refusal.value).endswith(f"delete {lock_file}.")
    lock_file.unlink()
    with storage.locked(str(tmp_path), "Busy."):
        storage.write_bytes(str(tmp_path / "out"), b"")
    assert os.listdir(tmp_path) == ["out"]


@dataclass(frozen=True)
class Measured:
    name: str
    values: tuple[float, ...] = ()


NOT_UTF_8 = b"caf\xe9.jpg".decode(errors="surrogateescape")


def test_typed_json_keeps_infinity_nan_numpy_values_and_any_file_name(tmp_path):
    path = str(tmp_path / "a.json")
    storage.write_json(path, storage.to_json(Measured(NOT_UTF_8, np.array([np.inf, np.nan, 2]))))
    read = storage.from_json(storage.read_json(path), Measured, path)
    assert read.name == NOT_UTF_8
    np.testing.assert_array_equal(read.values, [np.inf, np.nan, 2])


@pytest.mark.parametrize("last", [Measured("b"), Measured(NOT_UTF_8), Measured("b", (np.inf,))])
def test_json_lines_come_back_as_they_were_written(tmp_path, last):
    path = str(tmp_path / "a.jsonl")
    lines = [Measured("é", (1.5,)), last]
    storage.write_json_lines(path, map(storage.to_json, lines))
    assert list(storage.read_json_lines(path, Measured)) == lines


@pytest.mark.parametrize(
    "line", [b'{"name": 7}', b"{}", b"[]", b'{"name": "a', b'{"name": "\xff"}']
)
def test_json_of_another_shape_is_damage(tmp_path, line):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b'{"name": "a"}\n' + line)
    with pytest.raises(InputError, match=r"a\.jsonl is missing or damaged"):
        list(storage.read_json_lines(str(path), Measured))


def test_a_field_that_took_its_default_is_stored_again():
    read = storage.from_json({"inner": [{"name": "a"}]}, dict[str, list[Measured]], "a.json")
    assert storage.to_json(read) == {"inner": [{"name": "a", "values": []}]}
