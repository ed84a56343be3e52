"""Each target's results on its stored cases, from one pass through the model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.inference.answer_kinds import Answer
from nested_mil_tf.inference.answering import Answerer
from nested_mil_tf.inference.interface import EFFECTS, Interface
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.prediction.answers import answers, check_fits
from nested_mil_tf.reports.metrics import (
    hiding_losses,
    input_worth,
)
from nested_mil_tf.reports.outcomes import CaseFlags, Flags, flags_in
from nested_mil_tf.reports.paper_protocol import sampled_scores, surest
from nested_mil_tf.reports.results import judge
from nested_mil_tf.reports.stored_cases import case_of, is_blank
from nested_mil_tf.tasks.base import Metrics, Results
from tf_records.bag import UNTAGGED_SUB_BAG, Bag
from tf_records.errors import InputError
from tf_records.progress import progress
from tf_records.records import Records
from tf_records.retagged import Retagged, named_views


class Scored(NamedTuple):
    results: Results
    figures: Metrics
    """The figures that the results alone don't give, such as what each view and column is worth."""


def with_every_photo(
    predictor: Predictor, targets: Sequence[Records], bags: Sequence[np.ndarray], cases: np.ndarray
) -> tuple[list[Scored | None], Flags]:
    """Scores each target on its `bags`, if it has any. `cases` is sorted, and has them all."""
    interface, flags = predictor.interface, {}
    kept: list[dict[str, list]] = [defaultdict(list) for _ in targets]
    stored = (case_of(targets[0], bag, interface) for bag in cases)
    answered = answers(predictor, stored, explain=True, explaining=EFFECTS)
    shown = progress(answered, "Evaluating", len(cases), "cases")
    for bag, (case, answer) in zip(cases.tolist(), shown, strict=True):
        flags[bag] = flags_in(answer, interface)
        for model, of_target in zip(predictor.models, kept, strict=True):
            for name, value in _kept(model, case, answer, interface).items():
                of_target[name].append(value)
    scored: list[Scored | None] = []
    for model, records, labelled, of_target in zip(
        predictor.models, targets, bags, kept, strict=True
    ):
        rows = cases.searchsorted(labelled)
        found = {name: np.stack(values)[rows] for name, values in of_target.items()}
        scored.append(_judged(model, records, labelled, found) if len(labelled) else None)
    return scored, flags


def flags_beside(
    scored: Sequence[Scored | None],
    models: Sequence[TargetModel],
    records: Records,
    cases: np.ndarray,
) -> Flags:
    """Gives the cases' flags, for results that did not come from one pass through the model.

    A target that was not scored on a case may still flag it, so the model is asked about those.
    """
    reviews: dict[str, dict[int, bool]] = {model.data.target_name: {} for model in models}
    for of_target, found in zip(reviews.values(), scored, strict=True):
        if found:
            of_target.update(zip(found.results.bags, found.results.review, strict=True))
    lacking = [bag for bag in cases.tolist() if not all(bag in known for known in reviews.values())]
    if lacking:
        predictor = Predictor(*models)
        stored = (case_of(records, bag, predictor.interface) for bag in lacking)
        for bag, (_, answer) in zip(lacking, answers(predictor, stored, False), strict=True):
            flagged = flags_in(answer, predictor.interface).targets
            for name, of_target in reviews.items():
                of_target.setdefault(bag, name in flagged)
    return {
        bag: CaseFlags(frozenset(name for name in reviews if reviews[name][bag]))
        for bag in cases.tolist()
    }


def _kept(model: TargetModel, case: Bag, answer: Answer, interface: Interface) -> dict[str, Any]:
    own = model.target.own(answer)
    # A case with nothing but unlearnt views gets the guess that needs no model.
    prior = np.array(model.calibration.prior, np.float32)
    return {
        "estimates": prior if is_blank(case) else model.target.kind.estimates_in(own),
        "review": model.target.is_in_doubt(answer),
        "present": [view.encode() in answer["photo_sub_bags"] for view in interface.sub_bags],
        **{
            name: own[name]
            for name in own.keys() & {"sub_bag_effects", "column_effects", "input_effects"}
        },
    }


def _judged(
    model: TargetModel, records: Records, bags: np.ndarray, found: dict[str, np.ndarray]
) -> Scored:
    results = judge(model, records, bags, found["estimates"], found["present"])
    results = replace(results, review=found["review"])  # With the reasons that only the graph has.
    worth = {"hiding_each_sub_bag": hiding_losses(results, model, found["sub_bag_effects"])}
    if "input_effects" in found:
        columns_alone, photos_alone = results.estimates - found["input_effects"].swapaxes(0, 1)
        without_each = results.estimates - found["column_effects"].swapaxes(0, 1)
        by_name = {own.name: e for own, e in zip(model.data.columns, without_each, strict=True)}
        worth["inputs"] = input_worth(results, model, photos_alone, columns_alone, by_name)
    return Scored(results, worth)


def by_the_papers_protocol(
    predictor: Predictor, targets: Sequence[Records], bags: Sequence[np.ndarray]
) -> list[Scored | None]:
    return [
        _sampled(predictor.interface, answerer, records, labelled) if len(labelled) else None
        for answerer, records, labelled in zip(predictor.answerers, targets, bags, strict=True)
    ]


def _sampled(
    interface: Interface, answerer: Answerer, records: Records, bags: np.ndarray
) -> Scored:
    model, members, encoder = answerer.model, answerer.members, answerer.tagging_encoder
    data, tagger = model.data, model.tagger
    has_untagged = UNTAGGED_SUB_BAG in records.description.sub_bags
    if tagger and encoder and has_untagged and named_views(records) == data.sub_bags:
        records = Retagged(records, tagger.tags(records, encoder))
    if (
        members[0].config.method != "nested"
        or records.description.sub_bags != data.sub_bags
        or not data.classes
        or data.columns
    ):
        raise InputError(
            "--protocol=paper is the nested paper's test. It needs a nested model of classes "
            f"without columns, and records with its views ({', '.join(data.sub_bags)}). Remove "
            "the flag."
        )
    check_fits(records.read(bags[0]), interface)
    counts = records.counts[bags]
    weighted = [
        stored.weight * sampled_scores(member, records, bags)[0]
        for stored, member in zip(model.members, members, strict=True)
    ]
    scores = np.sum(weighted, axis=0)
    samples = [model.calibration.estimates(sample, error_cues_from(counts)) for sample in scores]
    results = judge(model, records, bags, surest(np.stack(samples)), counts > 0)
    return Scored(results, {"hiding_each_sub_bag": {}})
