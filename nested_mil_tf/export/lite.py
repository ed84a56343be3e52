"""`export --format=lite`: converting a run, and checking the result on the run's own cases."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Tensors
from nested_mil_tf.encoders.quantised import in_int8
from nested_mil_tf.export.folder import move_to_next_version
from nested_mil_tf.export.lite_conversion import (
    numeric_specs,
    unpacked,
    write_answers,
    write_encoders,
)
from nested_mil_tf.inference.float32_moves import load_float32_moves
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.inference.interface import ANSWER, EFFECTS, Interface
from nested_mil_tf.inference.lite_model import LiteModel
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.policy_changes import aimed_models, flags_in_force, say_what_to_expect
from nested_mil_tf.inference.policy_flags import shared_out
from nested_mil_tf.inference.predictor import Predictor
from nested_mil_tf.learners.combining import combined
from nested_mil_tf.prediction.answers import request_for
from nested_mil_tf.reports.stored_cases import case_of
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import HeldOut
from tf_records import storage
from tf_records.errors import InputError
from tf_records.progress import progress
from tf_records.records import Records

_log = logging.getLogger(__name__)

_CHECKED_CASES, _MOST_REFITTED = 8, 2000
# Far more than usual. In a tiny photo, pixels that round the other way can move an answer a little.
_TOLERANCE = 1e-2


def export_lite(run: RunFolder, aims: Mapping[str, Any], quantised: bool, folder: str) -> str:
    predictor = Predictor(*aimed_models(run, aims))
    if quantised and not all(own.parts() for own in predictor.encoders.values()):
        raise InputError("--precision=int8 is for a frozen backbone, and this model has none.")
    with (
        storage.explained_failures(folder),
        storage.scratch(storage.join(folder, "new")) as building,
    ):
        described = write_encoders(predictor, building, predictor.encoders if quantised else ())
        if quantised:
            predictor = _refitted(predictor, LiteModel(building, described), run, aims)
        write_answers(predictor, building, described)
        if not quantised:
            _check_agrees(predictor, LiteModel(building), run)
        return move_to_next_version(building, folder)


def _requests(records: Records, bags: np.ndarray, interface: Interface) -> Iterator[dict]:
    return (request_for([case_of(records, bag, interface)], interface) for bag in bags)


def _check_agrees(predictor: Predictor, lite: LiteModel, run: RunFolder) -> None:
    try:
        records = run.records()
    except InputError:
        _log.warning("The run's records are gone, so the export was not checked on its cases.")
        return
    bags = np.random.default_rng(0).permutation(len(records.entries))[:_CHECKED_CASES]
    for request in _requests(records, bags, predictor.interface):
        answers = predictor.answer(ANSWER, request), lite.answer(EFFECTS, request)
        for target in predictor.interface.targets:
            ours, theirs = (
                target.kind.estimates_in(target.own({n: a[0] for n, a in own.items()}))
                for own in answers
            )
            if not np.allclose(theirs, ours, _TOLERANCE, _TOLERANCE):
                raise InputError(
                    f"A light export would answer {theirs} where the model answers {ours}. It "
                    "reads numbers to 7 digits, which may be too few. Export a SavedModel."
                )


def _refitted(
    predictor: Predictor, quantised: LiteModel, run: RunFolder, aims: Mapping[str, Any]
) -> Predictor:
    """Fits each calibration again, on held-out scores in int8.

    A score starts as training gave it. It then moves as far as the model's own score of its case
    does when the backbones that did not train in int8 are quantised too.
    """
    held_out = [load_held_out(folder, "--precision=int8") for folder in run.by_target]
    bags = np.unique(np.concatenate([tagged.bags for tagged, _ in held_out]))
    if _trained_in_int8(predictor) == set(predictor.encoders):
        moves: Sequence[np.ndarray] = [np.zeros((len(bags), 1), np.float32)] * len(held_out)
    else:
        bags = np.sort(np.random.default_rng(0).permutation(bags)[:_MOST_REFITTED])
        moves = _moves(predictor, quantised, run.records(), bags)
    shares = shared_out(aims, [model.data.questions[0] for model in predictor.models])
    models = []
    for at, (model, (tagged, untagged)) in enumerate(zip(predictor.models, held_out, strict=True)):
        rows, task = np.isin(tagged.bags, bags), model.task
        to_int8 = np.zeros_like(tagged.scores) - load_float32_moves(run.of_target(at))
        move = to_int8[rows] + moves[at][bags.searchsorted(tagged.bags[rows])]
        before, other = tagged.of_rows(rows), untagged and untagged.of_rows(rows)
        after = before._replace(scores=before.scores + move)
        flags = flags_in_force(run.of_target(at), model, shares[at])
        # A model that leans on class names has no fitted calibration to fit again.
        is_fitted = len(after.bags) and getattr(model.calibration, "commonest", True) is not None
        calibration = (
            task.calibrate(after, flags)
            if is_fitted
            else task.aimed(model.calibration, after, flags)
        )
        of_untagged = other and task.aimed(
            calibration, other._replace(scores=other.scores + move), flags
        )
        models.append(replace(model, calibration=calibration, untagged_calibration=of_untagged))
        _compare(model, models[-1], before, after)
    return Predictor(*models)


def _trained_in_int8(predictor: Predictor) -> set[str]:
    """Returns the keys of the encoders that gave int8 features to every member that they serve."""
    stored = [member for model in predictor.models for member in model.members]
    pairs = zip(predictor.members, stored, strict=True)
    in_floats = {built.encoder.key for built, kept in pairs if not in_int8(kept.blueprint.config)}
    return {member.encoder.key for member in predictor.members} - in_floats


def _moves(
    predictor: Predictor, quantised: LiteModel, records: Records, bags: np.ndarray
) -> Sequence[np.ndarray]:
    """For each target, [bags, outputs]."""

    @tf.function(input_signature=[specs := numeric_specs(predictor)], autograph=False)
    def scores(inputs: Tensors) -> list[tf.Tensor]:
        request, encoded, cells = unpacked(predictor, inputs)
        cases = [
            own.cases(request, encoded, read)
            for own, read in zip(predictor.answerers, cells, strict=True)
        ]
        return [combined(own.model.stack, own.instances, own.columns)[0][0] for own in cases]

    def scored(model: LiteModel, request: dict) -> list[np.ndarray]:
        arrays = model.numbers(request, 0)
        return [
            own.numpy()
            for own in scores({n: tf.cast(arrays[n], s.dtype) for n, s in specs.items()})
        ]

    moves = [np.zeros((len(bags), own.task.outputs), np.float32) for own in predictor.models]
    with tempfile.TemporaryDirectory() as folder:
        as_trained = LiteModel(
            folder, write_encoders(predictor, folder, _trained_in_int8(predictor))
        )
        requests = progress(
            _requests(records, bags, predictor.interface), "Checking", len(bags), "cases"
        )
        for row, request in enumerate(requests):
            for own, new, old in zip(
                moves, scored(quantised, request), scored(as_trained, request), strict=True
            ):
                own[row] = new - old
    return moves


def _compare(old: TargetModel, new: TargetModel, before: HeldOut, after: HeldOut) -> None:
    decisions = [
        model.calibration.decide(model.calibration.estimates(own.scores, own.error_cues))
        for model, own in ((old, before), (new, after))
    ]
    given, flags = ([own[at].numpy() for own in decisions] for at in (0, 2))
    # An amount that moves by under 2% counts as the same.
    changed = ~np.isclose(given[0], given[1], rtol=0.02).all(axis=1)
    name = new.target.name and f"{new.target.name}: "
    counts = len(after.bags), np.sum(changed), np.sum(flags[0] != flags[1])
    _log.info(
        "%sIn int8, of %d held-out cases, %d change their answer and %d their flag.", name, *counts
    )
    caveat = new.calibration.caveat(len(after.bags))
    if caveat and not old.calibration.caveat(len(before.bags)):
        raise InputError(f"{name}In int8 the promise can't be kept. {caveat} Or export in float32.")
    say_what_to_expect(new, len(after.bags))
