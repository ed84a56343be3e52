"""What a finished target tells the user, and what it keeps in training.json for the report."""

import logging
from typing import Any

import numpy as np

from nested_mil_tf.calibration.calibration_set import CalibrationSet, Truth
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.policy_changes import log_review_outlook
from nested_mil_tf.learners.learning_curve import CurvePoint
from nested_mil_tf.reports.metrics import by_period, format_beside_baseline
from nested_mil_tf.reports.results import make_results
from nested_mil_tf.training.drift import Drift
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.trials.candidates import describe_figures
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.records import Records

_log = logging.getLogger(__name__)
_FEWEST_FOR_A_FIGURE = 20


def log_outcome(model: TargetModel, ensemble: Ensemble, cases: CalibrationSet) -> None:
    """Logs the leaderboard, the model's out-of-fold figures, and what to expect of review."""
    if len(ensemble.leaderboard) > 1:
        lines = [
            f"{'*' if rank == 0 else ' '} {describe_figures(model.task, row)} on "
            f"{row['held_out_bags']:,} cases: {row['candidate']}"
            for rank, row in enumerate(ensemble.leaderboard)
        ]
        _log.info("Leaderboard (* is the model)\n%s", "\n".join(lines))
    evidence = cases.evidence()
    count = len(evidence.bags)
    if model.spec.class_descriptions and count < _FEWEST_FOR_A_FIGURE:
        _log.warning(
            "The accuracy is not known yet: only %d training cases were labelled at random. So "
            "every case will be flagged. `predict --label_next` shows which to label.",
            count,
        )
        return
    if count:
        estimates = model.calibration.estimates(evidence.scores, evidence.error_cues)
        answers = model.calibration.decide(estimates).given
        # Ordered classes have weights in `known` for training. To measure, each counts as 1.
        truth = Truth(evidence.recorded, np.sign(evidence.truth.known))
        comparison = model.task.compare_with_baseline(model.calibration, estimates, answers, truth)
        _log.info("The model, on %d held-out cases: %s", count, format_beside_baseline(*comparison))
    if model.tagger and model.tagger.accuracy is not None:
        _log.info(
            "It gives a view to photos that have none, and was right on %.0f%% of held-out photos.",
            100 * model.tagger.accuracy,
        )
    log_review_outlook(model, count)


def training_record(
    model: TargetModel,
    runner: TrialRunner,
    ensemble: Ensemble,
    cases: CalibrationSet,
    curve: list[CurvePoint],
    drift: Drift | None,
) -> dict[str, Any]:
    """Returns the content of training.json. Its phases are the leading member's, on one fold."""
    history = runner.history(ensemble.candidate.leading.trials[0])
    return {
        "leaderboard": list(ensemble.leaderboard),
        "phases": [
            {"name": name, "validation": progress.kept, "epochs": progress.epochs}
            for name, progress in history.items()
        ],
        "learning_curve": curve,
        "drifting_column": drift.column if drift else None,
        "by_period": _figures_by_period(model, runner.records, cases),
    }


def _figures_by_period(
    model: TargetModel, records: Records, cases: CalibrationSet
) -> list[dict[str, Any]]:
    """Returns the out-of-fold figures of each period, or none if the cases have no dates."""
    fair = cases.of_rows(records.is_fair_sample(cases.bags))
    if records.dates is None or not len(fair.bags):
        return []
    # The records that the model learnt from lack any amounts that a class settles.
    with_truth = model.target_records(records.with_all_targets)
    estimates = model.calibration.estimates(fair.scores, fair.error_cues)
    results = make_results(model, with_truth, fair.bags, estimates, records.counts[fair.bags] > 0)
    return by_period(model, results, records.dates[fair.bags])
