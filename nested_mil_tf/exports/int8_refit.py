"""Fitting a model's calibrations again, for a light export whose backbones are in int8.

Quantising changes the scores a little, so the review policy's promise must be proved anew, on
held-out scores in int8. Those are estimated: each starts as training gave it, and gets a "move"
added. The move is how much the served model's score of that case changes when the backbones that
did not train in int8 are quantised too.
"""

import logging
from dataclasses import replace

import numpy as np

from nested_mil_tf.calibration.base import Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy, TargetPolicy
from nested_mil_tf.encoders.quantised import in_int8
from nested_mil_tf.inference.cases import read_stored_case
from nested_mil_tf.inference.held_out import load_float32_moves, load_held_out
from nested_mil_tf.inference.model import Model, TargetModel
from nested_mil_tf.inference.policy_changes import log_review_outlook, policies_in_force
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.inference.run_predictor import runnable
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.inference.scoring_graph import GraphInputs, Outputs, ScoringGraph
from nested_mil_tf.learners.combining import combine_scores
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.errors import InputError
from tf_records.progress import progress
from tf_records.records import Records

_log = logging.getLogger(__name__)

_MOST_CASES_TO_EMBED = 2000
# An amount that moves by less than this share counts as the same answer.
_SAME_AMOUNT = 0.02


def encoders_trained_in_int8(graph: ScoringGraph) -> set[str]:
    """Returns the keys of the encoders whose members were all trained on int8 features."""
    stored_members = [member for target in graph.model.targets for member in target.members]
    keys = {member.encoder.key for member in graph.members}
    for member, stored in zip(graph.members, stored_members, strict=True):
        if not in_int8(stored.spec.config):
            keys.discard(member.encoder.key)
    return keys


def refit_for_int8(
    graph: ScoringGraph,
    run: RunFolder,
    change: ReviewPolicy,
    quantised: Predictor,
    as_trained: Predictor | None,
) -> Model:
    """Returns the graph's model with calibrations for int8. Refuses if a promise is then lost.

    Args:
        change: the command's options that override the run's own review policy.
        quantised: embeds as the export will.
        as_trained: embeds as training did. None if training used int8 too, so no score moves.
    """
    model = graph.model
    held_out = [load_held_out(folder, "--precision=int8") for folder in run.targets]
    bags = np.unique(np.concatenate([cases.tagged.bags for cases in held_out]))
    if as_trained is None:
        moves: list[np.ndarray] = [np.zeros((len(bags), 1), np.float32) for _ in model.targets]
    else:
        records = run.records()
        bags = bags[records.positions_now(bags) >= 0]
        bags = np.sort(np.random.default_rng(0).permutation(bags)[:_MOST_CASES_TO_EMBED])
        moves = _score_moves(graph, quantised, as_trained, records, records.positions_now(bags))

    policies = policies_in_force(run, model.targets, change)
    refitted = []
    for target, folder, cases, target_moves, policy in zip(
        model.targets, run.targets, held_out, moves, policies, strict=True
    ):
        is_measured = np.isin(cases.tagged.bags, bags)
        tagged = cases.tagged.of_rows(is_measured)
        untagged = cases.untagged.of_rows(is_measured) if cases.untagged else None
        # A run that trained in int8 moved its held-out scores to where float32 would put them,
        # before storing them. That move is taken back.
        to_float32 = np.broadcast_to(load_float32_moves(folder), cases.tagged.scores.shape)
        move = target_moves[bags.searchsorted(tagged.bags)] - to_float32[is_measured]
        refitted.append(_refit_target(target, tagged, untagged, move, policy))
    return replace(model, targets=refitted)


def _score_moves(
    graph: ScoringGraph,
    quantised: Predictor,
    as_trained: Predictor,
    records: Records,
    bags: np.ndarray,
) -> list[np.ndarray]:
    """Returns, for each target, [bags, outputs]: the score by `quantised` less `as_trained`'s."""
    card = graph.model.card

    def uncalibrated_scores(inputs: GraphInputs) -> Outputs:
        by_name = {}
        for cases in graph.score(inputs):
            scores, _ = combine_scores(cases.model.stack, cases.instances, cases.columns)
            by_name[cases.model.spec.name] = scores
        return by_name

    score = runnable(graph, Detail.ANSWER, uncalibrated_scores)
    targets = graph.model.targets
    moves = [np.zeros((len(bags), target.task.outputs), np.float32) for target in targets]
    for row, bag in enumerate(progress(bags, "Checking", len(bags), "cases")):
        case = quantised.prepare([read_stored_case(records, bag, card)])
        after = score(quantised.embed(case, Detail.ANSWER))
        before = score(as_trained.embed(case, Detail.ANSWER))
        for name, target_moves in zip(card.target_names, moves, strict=True):
            target_moves[row] = after[name][0] - before[name][0]
    return moves


def _refit_target(
    model: TargetModel,
    tagged: CalibrationSet,
    untagged: CalibrationSet | None,
    move: np.ndarray,
    policy: TargetPolicy,
) -> TargetModel:
    """Returns the model with calibrations for held-out scores that have moved by `move`.

    `untagged` holds the same cases as `tagged`, scored as if no photo came with its view.
    """
    task = model.task
    moved = replace(tagged, scores=tagged.scores + move)
    if len(moved.bags) and model.calibration.is_fitted:
        calibration = task.calibrate(moved, policy)
    else:
        # Without held-out cases, or with a calibration that was never fitted (as in a model that
        # answers from class names), the probabilities stay, and only the review policy is applied.
        calibration = task.apply_policy(model.calibration, moved, policy)
    untagged_calibration = None
    if untagged:
        moved_untagged = replace(untagged, scores=untagged.scores + move)
        untagged_calibration = task.apply_policy(calibration, moved_untagged, policy)
    refitted = replace(model, calibration=calibration, untagged_calibration=untagged_calibration)

    case_count = len(moved.bags)
    prefix = f"{model.spec.name}: " if model.spec.name else ""
    _log_changes(prefix, _decide(model, tagged), _decide(refitted, moved))
    # A caveat says that the policy can't be met. Only one that int8 brought stops the export.
    caveat = calibration.rule.caveat(case_count)
    if caveat and not model.calibration.rule.caveat(case_count):
        raise InputError(
            f"{prefix}In int8 the promise can't be kept. {caveat} Or export in float32."
        )
    log_review_outlook(refitted, case_count)
    return refitted


def _decide(model: TargetModel, cases: CalibrationSet) -> Decision:
    """Returns the answers and the doubts that the model's calibration gives for these scores."""
    calibration = model.calibration
    return calibration.decide(calibration.estimates(cases.scores, cases.error_cues))


def _log_changes(prefix: str, before: Decision, after: Decision) -> None:
    """Logs how many held-out cases int8 gives another answer, or moves in or out of doubt."""
    is_same_answer = np.all(np.isclose(before.given, after.given, rtol=_SAME_AMOUNT), axis=1)
    _log.info(
        "%sIn int8, of %d held-out cases, %d change their answer and %d their flag.",
        prefix,
        len(is_same_answer),
        np.sum(~is_same_answer),
        np.sum(before.unsure != after.unsure),
    )
