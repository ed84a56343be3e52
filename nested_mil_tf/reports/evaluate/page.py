"""Puts report.html together: an opening about whole cases, and then each target's sections."""

from typing import Any, NamedTuple

from markupsafe import Markup

from nested_mil_tf.reports.evaluate.evaluation import Evaluation, Report
from nested_mil_tf.reports.evaluate.sections import (
    amounts,
    classes,
    confidence,
    history,
    mistakes,
    views,
)
from nested_mil_tf.reports.pages.templates import (
    plain_text,
    render,
    task_words,
    with_target_ids,
)
from nested_mil_tf.reports.promises import falls_short, worst_verdict
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.review.reasons import CHECKS
from nested_mil_tf.tasks.base import Metrics
from tf_records import storage
from tf_records.inspection.data_warnings import data_warnings
from tf_records.inspection.target_leakage import with_only_columns

# A task's template chooses the sections, and each section calls for the figures that it shows.
_FOR_SECTIONS = {
    "amount_verdict": amounts.amount_verdict,
    "value_bands": amounts.value_bands,
    "predicted_against_true": amounts.predicted_against_true,
    "most_dots": amounts.MOST_DOTS,
    "class_rows": classes.class_rows,
    "confusion_matrix": classes.confusion_matrix,
    "precision_recall_curves": classes.precision_recall_curves,
    "calibration_chart": confidence.calibration_chart,
    "coverage_chart": confidence.coverage_chart,
    "ladder_chart": confidence.ladder_chart,
    "learning_curve": history.learning_curve,
    "phase_charts": history.phase_charts,
    "mistake_card": mistakes.mistake_card,
}


class _TargetInOpening(NamedTuple):
    """Holds what opening.html needs of one target."""

    name: str
    number: int | None
    """The number of its part of the page, from 1. An untested target has none."""
    words: Any
    """Its task's template."""
    metrics: Metrics
    rule: Any
    """Its fitted review policy."""
    verdict: str | None
    """The worst verdict on its promises."""
    falls_short: bool
    """Whether a measured share is under the promised one, if only by chance."""
    lacks_cases: bool
    """Whether some cases of the report lack its truth."""
    flagged: Metrics
    """In how many cases it is flagged ("bags"), and in how many no other target is ("alone")."""
    right_count: int


def write_report(path: str, run_name: str, report: Report) -> None:
    """Writes report.html, which needs no other file."""
    case_count = report.whole_cases["bags"]
    sections = {
        target.name: with_target_ids(_render_target(target, case_count), position)
        for position, target in enumerate(report.tested)
    }
    # The heading says when and on what the run was trained, for which any target will do.
    any_target = report.targets[0]
    page = render(
        "evaluate/page.html",
        run_name=run_name,
        model=any_target.model,
        training=any_target.training,
        has_several=len(report.targets) > 1,
        opening=_render_opening(report),
        sections=sections,
    )
    storage.write_bytes(path, page.encode())


def opening_text(report: Report) -> str:
    """Returns the page's opening as plain text, for the terminal."""
    return plain_text(_render_opening(report))


def _render_opening(report: Report) -> Markup:
    """Returns the HTML that says what was found, and what to do next."""
    cases = report.whole_cases
    number_of = {target.name: number for number, target in enumerate(report.tested, start=1)}
    targets = [
        _TargetInOpening(
            name=target.name,
            number=number_of.get(target.name),
            words=task_words(target.model),
            metrics=target.metrics,
            rule=target.model.calibration.rule,
            verdict=worst_verdict([target.metrics["promise"]]),
            falls_short=falls_short(target.metrics["promise"]),
            lacks_cases=len(target.outcome.bags) < cases["bags"],
            flagged=cases["flagged_by"][target.name],
            right_count=int(target.outcome.right.sum()),
        )
        for target in report.targets
    ]
    return render("evaluate/opening.html", cases=cases, targets=targets, checks=CHECKS)


def _render_target(target: Evaluation, case_count: int) -> Markup:
    """Returns the HTML of a tested target's sections. The whole report has `case_count` cases."""
    model = target.model
    results = target.results
    assert results is not None
    return render(
        "evaluate/target.html",
        model=model,
        words=task_words(model),
        results=results,
        metrics=target.metrics,
        training=target.training,
        mistakes=target.mistakes,
        mistake_count=int((~right_bags(model, results)).sum()),
        source=target.records.info.source,
        case_count=case_count,
        configurations=views.configuration_rows(model, results),
        warnings=data_warnings(with_only_columns(target.records, model.schema.columns)),
        **_FOR_SECTIONS,
    )
