"""Edited copies of training photos, and photos of other things, among a run's test cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.faults import Figures, describe_share
from benchmarks.faults.edits import EDITS, Random, edited_copies, with_pixels
from benchmarks.measuring import median_seconds
from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.model import Model
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.rows import Prediction, predictions, reasons_in
from nested_mil_tf.review.reasons import ReusedPhoto, UnfamiliarCase
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.bag import Bag

_CASES_A_FOLDER = 12
_TIMED_PHOTOS = 100


def run(scratch: Path, run: str, foreign: Sequence[Path]) -> Figures:
    """Yields the checks' false alarms, what they find, and their time.

    `foreign` are folders of photos that are unlike the run's.
    """
    checks = _Checks(RunFolder(run))
    random = np.random.default_rng(1)
    yield from checks.count_false_alarms()
    yield from checks.count_traced_copies(random)
    yield from checks.count_unfamiliar_cases(foreign, random)
    yield from checks.measure_added_time()


class _Checks:
    """The checks of a run with one target, and its test cases as the ordinary ones."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._records = folder.records()
        (self._model,) = load_model(folder).targets
        self._predictor = run_predictor(Model([self._model]))
        self._ordinary = [
            read_stored_case(self._records, bag, self._predictor.card)
            for bag in self._records.labelled("test")
        ]

    def count_false_alarms(self) -> Figures:
        """Yields how many ordinary cases each check flags."""
        made = self._predict(self._ordinary)
        accused = [f"{one.bag.id}={one.row['reused_from']}" for one in made if one.reuses]
        yield "Ordinary cases accused of reuse", _share_with(ReusedPhoto.reason, made)
        yield "  which", ", ".join(accused)
        yield "Ordinary cases called unfamiliar", _share_with(UnfamiliarCase.reason, made)

    def count_traced_copies(self, random: Random) -> Figures:
        """Yields how many edited copies are traced to the right case, by edit and in all."""
        of_all_edits = []
        for edit in EDITS:
            copies = edited_copies(self._records, edit, random)
            made = self._predict([copy.bag for copy in copies])
            is_traced = [
                prediction.row["reused_from"] == copy.original_id
                for copy, prediction in zip(copies, made, strict=True)
            ]
            of_all_edits += is_traced
            yield f"  {edit.__name__}", describe_share(is_traced)
        yield "Edited copies traced to their case", describe_share(of_all_edits)

    def count_unfamiliar_cases(self, foreign: Sequence[Path], random: Random) -> Figures:
        """Yields how many cases are called unfamiliar, with all their photos foreign or one."""
        reason = UnfamiliarCase.reason
        all_foreign: list[Prediction] = []
        one_foreign: list[Prediction] = []
        for folder in foreign:
            paths = sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))
            positions = random.choice(len(self._ordinary), _CASES_A_FOLDER, replace=False)
            bags = [self._ordinary[position] for position in positions]
            made = self._predict(
                [_swap_photos(bag, len(bag.photos), paths, random) for bag in bags]
            )
            all_foreign += made
            one_foreign += self._predict([_swap_photos(bag, 1, paths, random) for bag in bags])
            yield f"  {folder.name}", _share_with(reason, made)
        yield "Cases of other photos called unfamiliar", _share_with(reason, all_foreign)
        yield "Cases with one such photo called unfamiliar", _share_with(reason, one_foreign)
        detector = self._model.out_of_distribution
        assert detector
        scores = [prediction.answer["photo_oddness"][0] for prediction in one_foreign]
        is_named = [detector.excess(score) > 1 for score in scores]
        yield "  with that photo named", describe_share(is_named)

    def measure_added_time(self) -> Figures:
        """Yields how much longer predictions take than by the same model without its checks."""
        bare_model = replace(
            self._model, out_of_distribution=None, view_worth=None, copy_threshold=None
        )
        unchecked = run_predictor(Model([bare_model]))
        bags = self._ordinary[: _TIMED_PHOTOS // len(self._ordinary[0].photos)]
        with_checks, without = median_seconds(
            lambda: self._predict(bags), lambda: self._predict(bags, unchecked), repeats=3
        )
        yield "Time that the checks add, once loaded", f"{with_checks / without - 1:.1%}"

    def _predict(self, bags: Sequence[Bag], predictor: Predictor | None = None) -> list[Prediction]:
        """Predicts as one command would, by the run's model unless another is given."""
        predictor = predictor or self._predictor
        with EarlierPhotos(self._folder.photo_index, predictor.card.copy_threshold) as earlier:
            return list(predictions(predictor, bags, earlier))


def _share_with(reason: str, made: Sequence[Prediction]) -> str:
    """Returns, in words, how many of the predictions are flagged for this reason."""
    return describe_share([reason in reasons_in(prediction.row) for prediction in made])


def _swap_photos(bag: Bag, count: int, paths: Sequence[Path], random: Random) -> Bag:
    """Returns the bag with its first `count` photos replaced by random files among `paths`."""
    drawn = random.choice(len(paths), count, replace=False)
    swapped = [
        with_pixels(photo, Image.open(paths[position]))
        for photo, position in zip(bag.photos[:count], drawn, strict=True)
    ]
    return replace(bag, photos=(*swapped, *bag.photos[count:]))
