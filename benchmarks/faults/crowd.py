"""A run's photos in an index that made-up ones have filled to a given size."""

import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.faults import Figures, describe_share
from benchmarks.faults.edits import EDITS, Random, edited_copies, with_pixels
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.review.reuse.earlier_photos import descriptors_in
from nested_mil_tf.review.reuse.fingerprints import PhotoDescriptors
from nested_mil_tf.review.reuse.photo_index import PhotoIndex
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.bag import Bag, Photo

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
    real = []
    with PhotoIndex(folder.photo_index) as index:
        for bag in records.read_all(records.labelled("train", "validation")):
            if descriptors := index.stored_descriptors(bag):
                real.append((bag, descriptors))
    fingerprints = np.concatenate([descriptors.fingerprints for _, descriptors in real])
    made_up = _made_up_cases(size - len(fingerprints), fingerprints, random)
    started = time.perf_counter()
    PhotoIndex.write(str(scratch), chain(real, made_up))
    yield f"Writing {size:,} photos", f"{time.perf_counter() - started:.0f} s"
    yield "The graphs", f"{(scratch / 'index.safetensors').stat().st_size / 1e6:.0f} MB"
    thumbnail_bytes = Path(folder.photo_index, "pictures.bin").stat().st_size
    yield "A real photo's small copy", f"{thumbnail_bytes / len(fingerprints) / 1e3:.1f} kB"


def _made_up_cases(
    count: int, real_fingerprints: np.ndarray, random: Random
) -> Iterator[tuple[Bag, PhotoDescriptors]]:
    """Yields cases of one small photo of noise, whose fingerprints vary as the real ones do."""
    width = real_fingerprints.shape[1]
    mean = real_fingerprints.mean(axis=0)
    spread = np.linalg.cholesky(np.cov(real_fingerprints.T) + 1e-9 * np.eye(width))
    for number in range(count):
        noise = Image.fromarray(random.integers(256, size=(24, 24), dtype=np.uint8))
        bag = Bag(f"made up {number}", photos=(with_pixels(Photo("", b"", "", ""), noise),))
        fingerprint = mean + spread @ random.normal(size=width)
        yield bag, PhotoDescriptors(fingerprint[None].astype(np.float32), np.zeros(1))


def _search_index(scratch: Path, folder: RunFolder, random: Random) -> Figures:
    """Yields how fast the index in `scratch` opens and answers, and how many copies it finds."""
    records = folder.records()
    predictor = run_predictor(load_model(folder))
    threshold = predictor.card.copy_threshold or 1.0
    ordinary_bags = records.read_all(records.labelled("test")[:_ORDINARY_CASES])
    ordinary = list(answers(predictor, ordinary_bags))
    copies = [copy for edit in EDITS for copy in edited_copies(records, edit, random)]
    copy_answers = [answer for _, answer in answers(predictor, [copy.bag for copy in copies])]

    started = time.perf_counter()
    with PhotoIndex(str(scratch)) as index:
        yield "Opening", f"{time.perf_counter() - started:.2f} s"
        started = time.perf_counter()
        for bag, answer in ordinary:
            index.reuses(bag, descriptors_in(answer), threshold)
        seconds = time.perf_counter() - started
        photo_count = sum(len(bag.photos) for bag, _ in ordinary)
        yield "Looking an ordinary photo up", f"{1000 * seconds / photo_count:.1f} ms"
        is_traced = []
        for copy, answer in zip(copies, copy_answers, strict=True):
            reuses = index.reuses(copy.bag, descriptors_in(answer), threshold)
            is_traced.append(any(reuse.case == copy.original_id for reuse in reuses))
        yield "Edited copies traced to their case", describe_share(is_traced)
