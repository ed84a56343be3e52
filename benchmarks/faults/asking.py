"""Flagged test cases given a missing view: the one asked for, against two simple rules."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import nested_mil_tf as mil
from benchmarks.faults import Figures
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.bag import Bag
from tf_records.records import Records


class _Outcomes(NamedTuple):
    """How a case fares with each view added. Both are [views]: 1, 0, or NaN for the view it has."""

    is_right: np.ndarray
    is_right_and_unflagged: np.ndarray


def run(scratch: Path, run: str, whole: str) -> Figures:
    """Cuts each test case down to each of its views in turn, and adds each other view back.

    The added photos come from the manifest `whole`.
    """
    folder = RunFolder(run)
    predictor = run_predictor(load_model(folder))
    views = list(predictor.card.sub_bags)
    mil.records(whole, scratch / "whole")
    complete = Records(str(scratch / "whole"))
    records = folder.records()
    test_cases = records.read_all(records.labelled("test"))
    single_views = [_with_view_alone(bag, view) for bag in test_cases for view in views]

    asked_views = []
    outcomes = []
    for bag, answer in answers(predictor, [bag for bag in single_views if bag.photos]):
        if answer["ask_for"]:
            asked_views.append(views.index(answer["ask_for"].decode()))
            outcomes.append(_add_each_view(predictor, bag, complete))
    yield "Flagged cases that were asked for a view", str(len(asked_views))
    settled = np.array([outcome.is_right_and_unflagged for outcome in outcomes])
    yield from _compare_rules("Right and unflagged", settled, asked_views)
    right = np.array([outcome.is_right for outcome in outcomes])
    yield from _compare_rules("Right", right, asked_views)


def _with_view_alone(bag: Bag, view: str) -> Bag:
    return replace(bag, photos=tuple(photo for photo in bag.photos if photo.sub_bag == view))


def _add_each_view(predictor: Predictor, bag: Bag, complete: Records) -> _Outcomes:
    """Answers a case of one view again with each other view, whose photos `complete` has."""
    views = list(predictor.card.sub_bags)
    missing_views = [view for view in views if view != bag.photos[0].sub_bag]
    whole_case = complete.read(complete.positions[bag.id])
    grown = [
        replace(bag, photos=bag.photos + _with_view_alone(whole_case, view).photos)
        for view in missing_views
    ]
    (labels,) = bag.targets
    outcomes = _Outcomes(np.full(len(views), np.nan), np.full(len(views), np.nan))
    for view, (_, answer) in zip(missing_views, answers(predictor, grown), strict=True):
        is_right = labels == (answer["label"].decode(),)
        outcomes.is_right[views.index(view)] = is_right
        outcomes.is_right_and_unflagged[views.index(view)] = is_right and not answer["review"]
    return outcomes


def _compare_rules(name: str, successes: np.ndarray, asked_views: list[int]) -> Figures:
    """Yields the share of successes with the view asked for, a random one, and the usual best.

    `successes` is [cases, views], with NaN for the view that a case has already.
    """
    cases = np.arange(len(successes))
    when_asked = successes[cases, asked_views]
    at_random = np.nanmean(successes, axis=1)
    share_by_view = np.nanmean(successes, axis=0)
    usually_best_views = np.where(np.isnan(successes), -1, share_by_view).argmax(axis=1)
    with_usual_best = successes[cases, usually_best_views]
    error = np.std(when_asked - at_random) / np.sqrt(len(cases))
    yield f"{name}, with the view asked for", f"{when_asked.mean():.1%}"
    yield "  with a random one", f"{at_random.mean():.1%} (error of the gap {error:.1%})"
    yield "  with the best on average, in hindsight", f"{with_usual_best.mean():.1%}"
