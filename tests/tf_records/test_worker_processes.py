import io
import itertools
import multiprocessing
import subprocess
import sys

import pytest
from PIL import Image

from tf_records.bag import Bag, Photo
from tf_records.photos import prepared_bags as preparation
from tf_records.photos.prepared_bags import prepare_bag, prepare_bags


def jpeg(size, grey=0):
    file = io.BytesIO()
    Image.new("L", size, grey).save(file, "JPEG")
    return file.getvalue()


def bag_of(*contents):
    return Bag("id", (("a",),), tuple(Photo("all", content, "name", "row") for content in contents))


@pytest.mark.parametrize(
    ("size", "bags", "photos", "uses_workers"),
    [
        ((4000, 3000), 1, 4, True),
        ((640, 480), 20, 2, False),
        ((640, 480), 100, 2, True),
        ((96, 96), 1, 5000, False),
    ],
)
def test_workers_start_by_the_weight_of_the_work(
    size, bags, photos, uses_workers, tmp_path, monkeypatch
):
    (tmp_path / "photo.jpg").write_bytes(jpeg(size))
    bag = bag_of(*[str(tmp_path / "photo.jpg")] * photos)
    monkeypatch.setattr(preparation, "_prepare_in_workers", lambda *_: ["in workers"])
    monkeypatch.setattr(preparation, "prepare_bag", lambda *_: "here")
    assert (next(prepare_bags([bag] * bags, 448)) == "in workers") == uses_workers


def test_workers_give_what_one_process_gives(monkeypatch):
    monkeypatch.setattr(preparation, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(preparation, "_STRETCH_PHOTOS", 4)
    photos = [jpeg((40, 30), grey) for grey in range(0, 250, 50)]
    bags = [bag_of(*photos[:3]), bag_of(), bag_of(b"junk", photos[3]), bag_of(photos[4], "absent")]
    assert list(prepare_bags(bags, 16)) == [prepare_bag(bag, 16) for bag in bags]


@pytest.mark.filterwarnings("error")
def test_the_source_is_read_one_stretch_ahead_and_the_reader_may_stop(monkeypatch):
    monkeypatch.setattr(preparation, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(preparation, "_STRETCH_PHOTOS", 100)
    read = itertools.count()
    bag = bag_of(jpeg((1000, 1000)))  # Slow enough that the first is ready long before the last.
    prepared = prepare_bags((bag for _ in read), 500)
    assert next(prepared).photo_side == 500
    workers = multiprocessing.active_children()
    prepared.close()
    assert next(read) == 100
    assert all(worker.is_alive() for worker in workers)


def test_workers_need_no_tensorflow():
    script = "import sys, tf_records.photos.prepared_bags; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_a_child_process_that_used_workers_ends():
    script = (
        "import multiprocessing;"
        "work = 'import joblib; from tf_records.photos.workers import worker_pool;'"
        " 'worker_pool()(joblib.delayed(abs)(n) for n in range(9))';"
        "child = multiprocessing.get_context('spawn').Process(target=exec, args=(work, {}));"
        "child.start(); child.join(); raise SystemExit(child.exitcode)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
