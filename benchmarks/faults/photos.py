"""Edited copies of training photos, and photos of other things, among a run's test cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.faults.copies import edited_copies, with_pixels
from benchmarks.faults.edits import EDITS
from benchmarks.faults.figures import Figures, share
from benchmarks.timing import median_seconds
from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.model import Model
from nested_mil_tf.inference.model_files import load_run_model
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.rows import Prediction, predictions, reasons_in
from nested_mil_tf.review.reasons import ReusedPhoto, UnfamiliarCase
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.bag import Bag

_CASES_A_FOLDER, _TIMED_PHOTOS = 12, 100


def run(scratch: Path, run: str, foreign: Sequence[Path]) -> Figures:
    folder, random = RunFolder(run), np.random.default_rng(1)
    (model,) = load_run_model(folder).targets
    records = folder.records()
    checked = run_predictor(Model([model]))

    def predicted(bags: Sequence[Bag], predictor: Predictor = checked) -> list[Prediction]:
        with EarlierPhotos(folder.photo_index, predictor.card.copy_threshold) as earlier:
            return list(predictions(predictor, bags, earlier))

    def given(reason: str, made: Sequence[Prediction]) -> list[bool]:
        return [reason in reasons_in(own.row) for own in made]

    ordinary = [read_stored_case(records, bag, checked.card) for bag in records.labelled("test")]
    made = predicted(ordinary)
    yield "Ordinary cases accused of reuse", share(given(ReusedPhoto.reason, made))
    yield "  which", ", ".join(f"{p.bag.id}={p.row['reused_from']}" for p in made if p.reuses)
    yield "Ordinary cases called unfamiliar", share(given(UnfamiliarCase.reason, made))

    found = []
    for edit in EDITS:
        originals, copies = edited_copies(records, edit, random)
        pairs = zip(predicted(copies), originals, strict=True)
        found += (own := [copy.row["reused_from"] == bag.id for copy, bag in pairs])
        yield f"  {edit.__name__}", share(own)
    yield "Edited copies traced to their case", share(found)

    whole, lone = [], []
    for place in foreign:
        paths = np.array(sorted(p for p in place.rglob("*") if p.suffix in (".jpg", ".png")))

        def with_foreign(bag: Bag, count: int, paths: np.ndarray = paths) -> Bag:
            drawn = map(Image.open, random.choice(paths, count, replace=False))
            return replace(bag, photos=(*map(with_pixels, bag.photos, drawn), *bag.photos[count:]))

        hosts = [ordinary[at] for at in random.choice(len(ordinary), _CASES_A_FOLDER, False)]
        own = given(
            UnfamiliarCase.reason, predicted([with_foreign(b, len(b.photos)) for b in hosts])
        )
        whole += own
        lone += predicted([with_foreign(bag, 1) for bag in hosts])
        yield f"  {place.name}", share(own)
    yield "Cases of other photos called unfamiliar", share(whole)
    yield "Cases with one such photo called unfamiliar", share(given(UnfamiliarCase.reason, lone))
    assert model.familiarity
    excesses = [model.familiarity.excess(own.answer["photo_oddness"][0]) for own in lone]
    yield "  with that photo named", share([excess > 1 for excess in excesses])

    unchecked = run_predictor(
        Model([replace(model, familiarity=None, view_worth=None, copy_bar=None)])
    )
    timed = ordinary[: _TIMED_PHOTOS // len(ordinary[0].photos)]
    with_checks, without = median_seconds(
        lambda: predicted(timed), lambda: predicted(timed, unchecked), repeats=3
    )
    yield "Time that the checks add, once loaded", f"{with_checks / without - 1:.1%}"
