import multiprocessing
import os
import signal

import numpy as np
import pytest
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.review.reuse.memory import Memory
from tests.nested_mil_tf.review.photos import jpeg, scene
from tf_records.bag import Bag, Photo

THRESHOLD = 0.45


def drawn(number):
    random = np.random.default_rng(number)
    return scene(random, random.uniform(0.6, 1.4, 3))


def case(name, *photos):
    return Bag(name, photos=tuple(Photo("all", jpeg(image), f"{name}.jpg", "") for image in photos))


def earlier(folder, bag):
    with Memory(str(folder)) as memory:
        return [reuse.case for reuse in memory.check_and_add(bag, THRESHOLD)]


def test_a_copy_is_found_in_a_later_call_until_its_case_is_forgotten(tmp_path):
    assert not any(earlier(tmp_path, case(f"week1-{n}", drawn(n))) for n in range(20))
    photo = drawn(3)
    edits = [photo.transpose(turn) for turn in (Image.ROTATE_90, Image.ROTATE_180)]
    edits.append(photo.crop((20, 15, photo.width - 10, photo.height - 15)))
    for number, edited in enumerate(edits):
        assert earlier(tmp_path, case(f"week2-{number}", edited)) == ["week1-3"]
    assert earlier(tmp_path, case("week1-3", photo)) == []

    with Memory(str(tmp_path)) as running:
        assert running.check_and_add(case("a", drawn(4)), THRESHOLD)
        with pytest.raises(mil.InputError, match="no case 'b', so none"):
            mil.forget(tmp_path, ["week1-4", "b"])
        mil.forget(tmp_path, ["week1-4", "a"])
        assert b"week1-4" not in (tmp_path / "memory.sqlite").read_bytes()
        assert not running.check_and_add(case("c", drawn(4)), THRESHOLD)


def write(folder, name, dies):
    with Memory(folder) as memory:
        found = sum(
            len(memory.check_and_add(case(f"{name}{n}", drawn(n)), THRESHOLD)) for n in range(15)
        )
        if dies:
            memory._database.execute("BEGIN IMMEDIATE")
            memory._database.execute("DELETE FROM photos")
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
