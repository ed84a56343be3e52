"""A run's photos in an index that made-up ones have filled to a given size."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.faults.copies import edited_copies, with_pixels
from benchmarks.faults.edits import EDITS
from benchmarks.faults.figures import Figures, share
from nested_mil_tf.inference.model_files import load_run_model
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.review.photo_index import Described, PhotoIndex
from nested_mil_tf.review.reuse.earlier_photos import descriptors_in
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.bag import Bag, Photo


def run(scratch: Path, run: str, photos: int) -> Figures:
    folder, random = RunFolder(run), np.random.default_rng(1)
    predictor, records = run_predictor(load_run_model(folder), folder), folder.records()
    with PhotoIndex(folder.photo_index) as own:
        bags = records.read_all(records.labelled("train", "validation"))
        real = [(bag, described) for bag in bags if (described := own.stored(bag))]
    prints = np.concatenate([described.prints for _, described in real])
    spread = np.linalg.cholesky(np.cov(prints.T) + 1e-9 * np.eye(prints.shape[1]))

    def crowded() -> Iterator[tuple[Bag, Described]]:
        """Made-up prints vary as the real ones do. Their pixels are small, and noise."""
        yield from real
        for number in range(photos - len(prints)):
            noise = Image.fromarray(random.integers(256, size=(24, 24), dtype=np.uint8))
            bag = Bag(f"made up {number}", None, (with_pixels(Photo("", b"", "", ""), noise),))
            made_up = prints.mean(axis=0) + spread @ random.normal(size=len(spread))
            yield bag, Described(made_up[None].astype(np.float32), np.zeros(1))

    started = time.perf_counter()
    PhotoIndex.write(str(scratch), crowded())
    yield f"Writing {photos:,} photos", f"{time.perf_counter() - started:.0f} s"
    yield "The graphs", f"{(scratch / 'index.safetensors').stat().st_size / 1e6:.0f} MB"
    pictures = Path(folder.photo_index, "pictures.bin").stat().st_size
    yield "A real photo's small copy", f"{pictures / len(prints) / 1e3:.1f} kB"

    bar = predictor.card.copy_threshold or 1.0
    ordinary = list(answers(predictor, records.read_all(records.labelled("test")[:40])))
    copies = [
        (original.id, *answered)
        for originals, edited in (edited_copies(records, edit, random) for edit in EDITS)
        for original, answered in zip(originals, answers(predictor, edited), strict=True)
    ]
    started = time.perf_counter()
    with PhotoIndex(str(scratch)) as index:
        yield "Opening", f"{time.perf_counter() - started:.2f} s"
        started = time.perf_counter()
        for bag, answer in ordinary:
            index.reuses(bag, descriptors_in(answer), bar)
        each = (time.perf_counter() - started) / sum(len(bag.photos) for bag, _ in ordinary)
        yield "Looking an ordinary photo up", f"{1000 * each:.1f} ms"
        found = [
            case in [reuse.case for reuse in index.reuses(bag, descriptors_in(answer), bar)]
            for case, bag, answer in copies
        ]
        yield "Edited copies traced to their case", share(found)
