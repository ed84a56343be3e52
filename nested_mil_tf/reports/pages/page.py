"""The sections of report.html, put together."""

from collections.abc import Sequence
from typing import Any

from nested_mil_tf.model.model import Model
from nested_mil_tf.reports.pages import views
from nested_mil_tf.reports.pages.mistakes import Mistake
from nested_mil_tf.reports.pages.templates import TEMPLATES
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.tasks.base import Metrics, Results
from tf_records import storage
from tf_records.checks import data_warnings
from tf_records.column_checks import with_only
from tf_records.records import Records


def write_report(
    path: str,
    name: str,
    model: Model,
    records: Records,
    results: Results,
    metrics: Metrics,
    training: dict[str, Any],
    mistakes: Sequence[Mistake],
) -> None:
    """`training` is empty for a run that has not finished."""
    page = TEMPLATES.get_template("page.html").render(
        name=name,
        model=model,
        results=results,
        metrics=metrics,
        training=training,
        source=records.description.source,
        configurations=views.configurations(model, results),
        mistake_count=int((~right_bags(model, results)).sum()),
        mistakes=mistakes,
        warnings=data_warnings(with_only(records, model.data.columns)),
    )
    storage.write_bytes(path, page.encode())
