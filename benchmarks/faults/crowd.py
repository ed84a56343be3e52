"""A run's photos in an index that made-up ones have filled to a given size."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from pathlib import Path

import numpy as np

from benchmarks.faults import Figures, describe_share
from benchmarks.faults.edits import EDITS, Random, edited_copies
from benchmarks.faults.indexes import write_index
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.review.reuse.photo_index import PhotoIndex
from nested_mil_tf.review.reuse.sought import SoughtCase, SoughtPhoto
from nested_mil_tf.review.reuse.thumbnail import Thumbnail
from nested_mil_tf.runs.run_folder import RunFolder

_ORDINARY_CASES = 40


def run(scratch: Path, run: str, photos: int) -> Figures:
    """Writes an index of so many `photos`, and yields its size, its speed and what it finds."""
    folder = RunFolder(run)
    random = np.random.default_rng(1)
    yield from _write_crowded_index(scratch, folder, photos, random)
    yield from _search_index(scratch, folder, random)


def _write_crowded_index(scratch: Path, folder: RunFolder, size: int, random: Random) -> Figures:
    """Writes an index of the run's photos and made-up ones into `scratch`, and yields its cost."""
    records = folder.records()
    real = list(map(SoughtCase.of, records.read_all(records.labelled("train", "validation"))))
    with PhotoIndex(folder.photo_index) as index:
        real = [case for case in real if index.recall(case)]
    photos = [photo for case in real for photo in case.photos]
    made_up = list(_made_up_cases(size - len(photos), photos, random))
    started = time.perf_counter()
    write_index(scratch, chain(real, made_up))
    yield f"Writing {size:,} photos", f"{time.perf_counter() - started:.0f} s"
    yield "The fingerprints", f"{(scratch / 'index.safetensors').stat().st_size / 1e6:.0f} MB"
    thumbnail_bytes = Path(folder.photo_index, "pictures.bin").stat().st_size
    yield "A real photo's small copy", f"{thumbnail_bytes / len(photos) / 1e3:.1f} kB"


def _made_up_cases(count: int, real: Sequence[SoughtPhoto], random: Random) -> Iterator[SoughtCase]:
    """Yields cases of one small photo of noise, whose fingerprints vary as the real ones do."""

    def like(fingerprints: np.ndarray) -> np.ndarray:
        return random.multivariate_normal(fingerprints.mean(axis=0), np.cov(fingerprints.T), count)

    contents = like(np.array([photo.fingerprint for photo in real]))
    outlines = like(np.array([photo.outline for photo in real]))
    noise = Thumbnail(random.integers(256, size=(24, 24), dtype=np.uint8)).jpeg()
    for number in range(count):
        photo = SoughtPhoto(str(number).encode())
        photo.jpeg, photo.fingerprint, photo.outline = noise, contents[number], outlines[number]
        yield SoughtCase(f"made up {number}", [photo])


def _search_index(scratch: Path, folder: RunFolder, random: Random) -> Figures:
    """Yields how fast the index in `scratch` opens and answers, and how many copies it finds."""
    records = folder.records()
    predictor = run_predictor(load_model(folder))
    threshold = predictor.card.copy_threshold or 1.0
    ordinary_bags = records.read_all(records.labelled("test")[:_ORDINARY_CASES])
    ordinary = list(answers(predictor, ordinary_bags))
    copies = [copy for edit in EDITS for copy in edited_copies(records, edit, random)]
    answered_copies = list(answers(predictor, [copy.bag for copy in copies]))

    started = time.perf_counter()
    with EarlierPhotos(str(scratch), threshold) as earlier:
        yield "Opening", f"{time.perf_counter() - started:.2f} s"
        started = time.perf_counter()
        earlier.reuses(list(starmap(earlier.sought_case, ordinary)), joins_the_call=False)
        seconds = time.perf_counter() - started
        photo_count = sum(len(bag.photos) for bag, _ in ordinary)
        yield "Looking an ordinary photo up", f"{1000 * seconds / photo_count:.1f} ms"
        sought = list(starmap(earlier.sought_case, answered_copies))
        is_traced = [
            any(reuse.case == copy.original_id for reuse in reuses)
            for copy, reuses in zip(
                copies, earlier.reuses(sought, joins_the_call=False), strict=True
            )
        ]
        yield "Edited copies traced to their case", describe_share(is_traced)
