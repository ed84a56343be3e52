"""The sections of report.html, put together."""

from typing import Any

from markupsafe import Markup

from nested_mil_tf.reports.evaluation import Evaluation, Report
from nested_mil_tf.reports.pages import views
from nested_mil_tf.reports.pages.templates import TEMPLATES, plain_text, target_section, task_words
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.reports.verdicts import falls_short, worst_verdict
from tf_records import storage
from tf_records.inspection.data_warnings import data_warnings
from tf_records.inspection.target_leakage import with_only


def write_report(path: str, name: str, report: Report) -> None:
    page = TEMPLATES.get_template("page.html").render(
        name=name,
        first=report.targets[0],
        has_several=len(report.targets) > 1,
        opening=_opening(report),
        sections=[
            (target.name, _section(target, number, report.whole_cases["bags"]))
            for number, target in enumerate(report.tested)
        ],
    )
    storage.write_bytes(path, page.encode())


def opening_text(report: Report) -> str:
    return plain_text(_opening(report))


def _opening(report: Report) -> Markup:
    cases = report.whole_cases
    numbers = {target.name: number for number, target in enumerate(report.tested, 1)}
    targets: list[dict[str, Any]] = [
        {
            "name": target.name,
            "number": numbers.get(target.name),
            "words": task_words(target.model, metrics=target.metrics, outcome=target.outcome),
            "metrics": target.metrics,
            "rule": target.model.calibration.rule,
            "verdict": worst_verdict([target.metrics["promise"]]),
            "falls_short": falls_short(target.metrics["promise"]),
            "lacks_cases": len(target.outcome.bags) < cases["bags"],
            "flagged": cases["flagged_by"][target.name],
        }
        for target in report.targets
    ]
    return Markup(TEMPLATES.get_template("opening.html").render(cases=cases, targets=targets))


def _section(target: Evaluation, number: int, case_count: int) -> Markup:
    model, records, results = target.model, target.records, target.results
    assert results is not None
    return target_section(
        "target.html",
        number,
        **vars(target),
        source=records.info.source,
        case_count=case_count,
        configurations=views.configurations(model, results),
        mistake_count=int((~right_bags(model, results)).sum()),
        warnings=data_warnings(with_only(records, model.schema.columns)),
    )
