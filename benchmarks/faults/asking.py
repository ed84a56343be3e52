"""Flagged test cases given a missing view: the one asked for, against two simple rules."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import nested_mil_tf
from benchmarks.faults.figures import Figures
from nested_mil_tf.inference.model_files import load_run_model
from nested_mil_tf.inference.run_predictor import run_predictor
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.bag import Bag
from tf_records.records import Records


def run(scratch: Path, run: str, whole: str) -> Figures:
    """Each test case is cut down to each of its views in turn, so that there is a choice."""
    folder = RunFolder(run)
    predictor, records = run_predictor(load_run_model(folder), folder), folder.records()
    views = list(predictor.card.sub_bags)
    nested_mil_tf.records(whole, scratch / "whole")
    complete = Records(str(scratch / "whole"))
    positions = {entry.id: position for position, entry in enumerate(complete.entries)}

    def view_of(bag: Bag, view: str) -> Bag:
        return replace(bag, photos=tuple(own for own in bag.photos if own.sub_bag == view))

    cut = [
        view_of(bag, view) for bag in records.read_all(records.labelled("test")) for view in views
    ]
    asked, settled, right = [], [], []
    for bag, answer in answers(predictor, (bag for bag in cut if bag.photos)):
        if not answer["ask_for"]:
            continue
        missing = [view for view in views if view != bag.photos[0].sub_bag]
        source = complete.read(positions[bag.id])
        added = [replace(bag, photos=bag.photos + view_of(source, v).photos) for v in missing]
        own_settled, own_right = np.full((2, len(views)), np.nan)
        for view, (_, after) in zip(missing, answers(predictor, added), strict=True):
            is_right = (after["label"].decode(),) == bag.labels
            own_right[views.index(view)] = is_right
            own_settled[views.index(view)] = is_right and not after["review"]
        asked.append(views.index(answer["ask_for"].decode()))
        settled.append(own_settled)
        right.append(own_right)

    yield "Flagged cases that were asked for a view", str(len(asked))
    for name, outcomes in (("Right and unflagged", np.array(settled)), ("Right", np.array(right))):
        cases, by_view = np.arange(len(outcomes)), np.nanmean(outcomes, axis=0)
        usually_best = np.where(np.isnan(outcomes), -1, by_view).argmax(axis=1)
        ours, at_random = outcomes[cases, asked], np.nanmean(outcomes, axis=1)
        error = np.std(ours - at_random) / np.sqrt(len(ours))
        yield f"{name}, with the view asked for", f"{ours.mean():.1%}"
        yield "  with a random one", f"{at_random.mean():.1%} (error of the gap {error:.1%})"
        yield (
            "  with the best on average, in hindsight",
            f"{outcomes[cases, usually_best].mean():.1%}",
        )
