"""Each target's results on its stored cases, from one pass through the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.inference.cases import check_fits
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.model_card import ModelCard, without_prefix
from nested_mil_tf.inference.outputs import estimates_in, is_target_flagged
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.inference.scoring_graph import ScoringGraph, TargetGraph
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.methods import method_named
from nested_mil_tf.reports.metrics import input_worth, view_ablation
from nested_mil_tf.reports.outcomes import CaseReviewFlags, Flags, flags_in
from nested_mil_tf.reports.results import make_results
from nested_mil_tf.reports.stored_cases import StoredAnswers, is_blank
from nested_mil_tf.tasks.base import Answer, Metrics, Results
from tf_records.bag import UNTAGGED_SUB_BAG, Bag
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.records.retagged import Retagged, named_views


class Scored(NamedTuple):
    """How a model did on one target."""

    results: Results
    figures: Metrics
    """The figures that the results alone don't give, such as what each view and column is worth."""


class _CaseScores(NamedTuple):
    """The part of an explained answer that one target's figures need."""

    estimates: np.ndarray
    is_flagged: bool
    has_view: list[bool]
    """For each of the model's views, once the photos are tagged."""
    view_effects: np.ndarray
    """[views, estimates]."""
    column_effects: np.ndarray | None
    """[columns, estimates]. None for a model without columns."""
    input_effects: np.ndarray | None
    """[2, estimates]: the effect of all photos, then of all columns. None without columns."""


def score_with_every_photo(
    stored: StoredAnswers,
    model: Model,
    targets: Sequence[Records],
    bags: Sequence[np.ndarray],
    cases: np.ndarray,
) -> tuple[list[Scored | None], Flags]:
    """Answers the `cases` as `predict` would, and judges each target on its `bags`.

    Returns each target's results, or None if it has no `bags`; and the review flags of all `cases`.

    Args:
        targets: the records as each target sees them.
        bags: for each target, the positions in the records of the cases to judge it on.
        cases: the positions of all the cases to answer, sorted. They include all the `bags`.
    """
    card = model.card
    answered = stored.of(cases, "Evaluating", Detail.EFFECTS)
    review_flags = {}
    scores_by_target: list[dict[int, _CaseScores]] = [{} for _ in targets]
    for bag, (case, answer) in zip(cases.tolist(), answered, strict=True):
        review_flags[bag] = flags_in(answer, card)
        for target, scores in zip(model.targets, scores_by_target, strict=True):
            scores[bag] = _case_scores(target, case, answer)
    scored: list[Scored | None] = []
    for target, records, labelled, scores in zip(
        model.targets, targets, bags, scores_by_target, strict=True
    ):
        if len(labelled):
            scored.append(_judge(target, records, labelled, [scores[bag] for bag in labelled]))
        else:
            scored.append(None)
    return scored, review_flags


def score_by_paper_protocol(
    graph: ScoringGraph, targets: Sequence[Records], bags: Sequence[np.ndarray]
) -> list[Scored | None]:
    """Returns each target's results by the nested paper's test, or None if it has no `bags`."""
    return [
        _score_samples(target, graph.model.card, records, labelled) if len(labelled) else None
        for target, records, labelled in zip(graph.targets, targets, bags, strict=True)
    ]


def complete_flags(
    scored: Sequence[Scored | None],
    model: Model,
    records: Records,
    cases: np.ndarray,
    precision: BackbonePrecision = "float32",
) -> Flags:
    """Returns which targets send each of the `cases` for review, for folds or the paper's test.

    There each target's results cover only the cases that it could be judged on. A target may still
    flag a case that lacks its label, so the predictor answers the cases that any target's results
    lack. Where the results have a case, their flag stands.
    """
    card = model.card
    is_flagged: dict[str, dict[int, bool]] = {name: {} for name in card.target_names}
    for name, target_scored in zip(card.target_names, scored, strict=True):
        if target_scored:
            is_flagged[name].update(
                zip(target_scored.results.bags, target_scored.results.review, strict=True)
            )
    unscored = [
        bag for bag in cases.tolist() if any(bag not in by_bag for by_bag in is_flagged.values())
    ]
    if unscored:
        bags = np.array(unscored)
        answered = StoredAnswers(model, records, bags, precision).of(bags, "Flagging")
        for bag, (_, answer) in zip(unscored, answered, strict=True):
            for spec in card.targets:
                is_flagged[spec.name].setdefault(bag, is_target_flagged(answer, spec))
    return {
        bag: CaseReviewFlags(frozenset(name for name in is_flagged if is_flagged[name][bag]))
        for bag in cases.tolist()
    }


def _case_scores(target: TargetModel, case: Bag, answer: Answer) -> _CaseScores:
    """Returns what the target's figures need of an answer, so that the rest can be let go."""
    spec = target.spec
    if is_blank(case):
        # All its photos were of views that the model has not learnt, so nothing is left to answer
        # from. It gets the prior, which is the same guess for every case.
        estimates = np.array(target.calibration.prior, np.float32)
    else:
        estimates = estimates_in(answer, spec)
    outputs = without_prefix(answer, spec)
    return _CaseScores(
        estimates,
        is_target_flagged(answer, spec),
        [view.encode() in answer["photo_sub_bags"] for view in target.schema.sub_bags],
        outputs["sub_bag_effects"],
        outputs.get("column_effects"),
        outputs.get("input_effects"),
    )


def _judge(
    target: TargetModel, records: Records, bags: np.ndarray, cases: Sequence[_CaseScores]
) -> Scored:
    """Returns the results on these `bags`, and how much worse they are with each input hidden.

    `cases` has the scores of each of the `bags`. An effect is what an input adds to the estimates,
    so subtracting it gives the estimates without that input.
    """
    estimates = np.stack([case.estimates for case in cases])
    has_view = np.array([case.has_view for case in cases])
    results = make_results(target, records, bags, estimates, has_view)
    # The predictor's flags include reasons that the estimates alone don't show.
    results = replace(results, review=np.array([case.is_flagged for case in cases]))
    view_effects = np.stack([case.view_effects for case in cases])
    figures = {"hiding_each_sub_bag": view_ablation(results, target, view_effects)}
    if cases[0].input_effects is not None:
        # These become [2, bags, estimates] and [columns, bags, estimates].
        input_effects = np.array([case.input_effects for case in cases]).swapaxes(0, 1)
        column_effects = np.array([case.column_effects for case in cases]).swapaxes(0, 1)
        columns_alone, photos_alone = estimates - input_effects
        names = [column.name for column in target.schema.columns]
        without_each = dict(zip(names, estimates - column_effects, strict=True))
        figures["inputs"] = input_worth(results, target, photos_alone, columns_alone, without_each)
    return Scored(results, figures)


def _score_samples(
    target: TargetGraph, card: ModelCard, records: Records, bags: np.ndarray
) -> Scored:
    """Returns one target's results by the nested paper's test, if the model allows that test.

    Each case's photos are drawn into the slots several times, and the most confident draw counts.
    """
    # It imports TensorFlow.
    from nested_mil_tf.reports.evaluate.paper_protocol import sampled_scores, surest

    model = target.model
    views = model.schema.sub_bags
    has_untagged = UNTAGGED_SUB_BAG in records.schema.sub_bags
    needs_tags = has_untagged and tuple(named_views(records)) == views
    if model.tagger and target.tagger_encoder and needs_tags:
        records = Retagged(records, model.tagger.tags(records, target.tagger_encoder))
    has_protocol = method_named(target.members[0].config.method).has_sampling_protocol
    has_same_views = records.schema.sub_bags == views
    if not (has_protocol and has_same_views and model.spec.classes) or model.schema.columns:
        raise InputError(
            "--protocol=paper is the nested paper's test. It needs a nested model of classes "
            f"without columns, and records with its views ({', '.join(views)}). Remove the flag."
        )
    # No predictor reads these cases, so the first is checked here for the kind of its inputs.
    check_fits(records.read(bags[0]), card)
    weighted_scores = [
        stored.weight * sampled_scores(member, records, bags)[0]
        for stored, member in zip(model.members, target.members, strict=True)
    ]
    counts = records.counts[bags]
    samples = [
        model.calibration.estimates(scores, error_cues_from(counts))
        for scores in np.sum(weighted_scores, axis=0)
    ]
    results = make_results(model, records, bags, surest(np.stack(samples)), counts > 0)
    return Scored(results, {"hiding_each_sub_bag": {}})
