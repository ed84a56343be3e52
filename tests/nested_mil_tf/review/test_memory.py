import multiprocessing
import os
import re
import signal
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.review.memory.erasing import erase_cases
from nested_mil_tf.review.reuse.memory import Memory
from nested_mil_tf.review.reuse.sought import SoughtCase
from tests.nested_mil_tf.review.photos import jpeg, scene
from tf_records.bag import Bag, Photo

THRESHOLD = 0.45


def drawn(number):
    random = np.random.default_rng(number)
    return scene(random, random.uniform(0.6, 1.4, 3))


def case(name, *photos):
    photos = tuple(Photo("all", jpeg(image), f"{name}.jpg", "") for image in photos)
    return SoughtCase.of(Bag(name, photos=photos))


def origins(memory, sought):
    (reuses,) = memory.check_and_add([sought], THRESHOLD)
    return [reuse.case for reuse in reuses]


def earlier(folder, sought):
    with Memory(str(folder)) as memory:
        return origins(memory, sought)


def test_a_copy_is_found_in_a_later_call_until_its_case_is_forgotten(tmp_path):
    assert not any(earlier(tmp_path, case(f"week1-{n}", drawn(n))) for n in range(20))
    photo = drawn(3)
    edits = [photo.transpose(turn) for turn in (Image.ROTATE_90, Image.ROTATE_180)]
    edits.append(photo.crop((20, 15, photo.width - 10, photo.height - 15)))
    for number, edited in enumerate(edits):
        assert earlier(tmp_path, case(f"week2-{number}", edited)) == ["week1-3"]
    assert earlier(tmp_path, case("week1-3", photo)) == []

    with Memory(str(tmp_path)) as running:
        assert origins(running, case("a", drawn(4)))
        with pytest.raises(mil.InputError, match="no case 'b', so none"):
            mil.forget(tmp_path, ["week1-4", "b"])
        mil.forget(tmp_path, ["week1-4", "a"])
        assert b"week1-4" not in (tmp_path / "memory.sqlite").read_bytes()
        assert not origins(running, case("c", drawn(4)))


def test_no_file_has_a_trace_of_any_case_among_many_that_are_forgotten(tmp_path):
    random = np.random.default_rng(0)
    images = [scene(random, side=side) for side in random.integers(24, 100, 100)]
    cases = [case(f"<{n}>", images[n % 100]) for n in range(150)]
    forgotten = random.permutation(150).reshape(10, 15)[:8]
    with Memory(str(tmp_path)) as memory:
        memory.check_and_add(cases, THRESHOLD)
        for numbers in forgotten:
            erase_cases(memory.database, [f"<{n}>" for n in numbers])
    left = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    named = {int(number) for number in re.findall(rb"<(\d+)>(?:<|\.jpg)", left)}
    assert named == set(range(150)) - set(forgotten.flat)
    for number in range(50, 100):  # These have no copy.
        (photo,) = cases[number].photos
        assert (photo.outline.astype(np.float16).tobytes()[:32] in left) == (number in named)


def test_a_batch_that_fills_the_disk_is_taken_back_whole(tmp_path):
    with Memory(str(tmp_path)) as memory:
        origins(memory, case("kept", drawn(0)))
        (pages,) = memory.database.execute("PRAGMA page_count").fetchone()
        memory.database.execute(f"PRAGMA max_page_count = {pages + 6}")
        with pytest.raises(mil.InputError, match="full"):
            memory.check_and_add([case(f"lost{n}", drawn(n)) for n in range(1, 9)], THRESHOLD)
        memory.database.execute("PRAGMA max_page_count = 10000")
        assert origins(memory, case("later", drawn(0), drawn(1))) == ["kept"]
        assert origins(memory, case("last", drawn(1))) == ["later"]


def test_a_damaged_memory_is_named(tmp_path):
    earlier(tmp_path, case("a", drawn(0)))
    with closing(sqlite3.connect(tmp_path / "memory.sqlite")) as file, file:
        file.execute("UPDATE photos SET prints = x'00'")
    with pytest.raises(mil.InputError, match=r"memory\.sqlite is missing or damaged"):
        earlier(tmp_path, case("b", drawn(1)))
    (tmp_path / "memory.sqlite").write_bytes(b"no database" * 100)
    with pytest.raises(mil.InputError, match=r"memory\.sqlite can't be used"):
        earlier(tmp_path, case("b", drawn(1)))


def write(folder, name, dies):
    with Memory(folder) as memory:
        found = sum(len(origins(memory, case(f"{name}{n}", drawn(n)))) for n in range(15))
        if dies:
            memory.database.execute("BEGIN IMMEDIATE")
            memory.database.execute("DELETE FROM photos")
            os.kill(os.getpid(), signal.SIGKILL)
    os._exit(found)


def test_two_writers_find_each_others_photos_and_a_kill_loses_none(tmp_path):
    def run(*jobs):
        spawn = multiprocessing.get_context("spawn")
        writers = [spawn.Process(target=write, args=(str(tmp_path), *job)) for job in jobs]
        for step in ("start", "join"):
            for writer in writers:
                getattr(writer, step)()
        return sum(writer.exitcode for writer in writers)

    assert run(("a", False), ("b", False)) == 15
    assert run(("c", True)) == -signal.SIGKILL
    assert run(("d", False)) == 15
