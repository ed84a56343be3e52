"""The sections of report.html, put together."""

from collections.abc import Sequence
from typing import Any

import jinja2

from nested_mil_tf.evaluation.report import amounts, classes, confidence, history, numbers, views
from nested_mil_tf.evaluation.report.mistakes import Mistake, mistake_card
from nested_mil_tf.evaluation.report.verdict import verdict
from nested_mil_tf.evaluation.results import right_bags
from nested_mil_tf.serving.model import Model
from nested_mil_tf.tasks.base import Metrics, Results
from tf_records import storage
from tf_records.checks import data_warnings
from tf_records.records import Records

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nested_mil_tf.evaluation", "report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FORMATS = {
    written.__name__: written
    for written in (
        *(numbers.percent, numbers.points, numbers.ratio, numbers.decimal, numbers.signed_decimal),
        *(numbers.amount, numbers.signed_amount, numbers.counted, numbers.grouped),
    )
}
_TEMPLATES.filters.update(_FORMATS)
# A task's template chooses its sections and formats, and each section asks for its own figures.
_TEMPLATES.globals.update(
    _FORMATS,
    amount_verdict=amounts.amount_verdict,
    bands=amounts.bands,
    miss=amounts.miss,
    most_dots=amounts.MOST_DOTS,
    predicted_against_true=amounts.predicted_against_true,
    class_rows=classes.class_rows,
    confusion_of=classes.confusion,
    label_errors=classes.label_errors,
    precision_recall_curves=classes.precision_recall_curves,
    calibration_chart=confidence.calibration_chart,
    coverage_chart=confidence.coverage_chart,
    phase_charts=history.phase_charts,
    mistake_card=mistake_card,
    verdict_on=verdict,
)


def write_report(
    path: str,
    model: Model,
    records: Records,
    results: Results,
    metrics: Metrics,
    training: dict[str, Any],
    mistakes: Sequence[Mistake],
) -> None:
    """`training` is empty for a run that has not finished."""
    page = _TEMPLATES.get_template("page.html").render(
        model=model,
        results=results,
        metrics=metrics,
        training=training,
        source=records.description.source,
        configurations=views.configurations(model, results),
        mistake_count=int((~right_bags(model, results)).sum()),
        mistakes=mistakes,
        warnings=data_warnings(records),
    )
    storage.write_bytes(path, page.encode())
