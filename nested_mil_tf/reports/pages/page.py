"""The sections of report.html, put together."""

from collections.abc import Sequence

from markupsafe import Markup

from nested_mil_tf.reports.evaluation import Evaluation, of_whole_cases
from nested_mil_tf.reports.pages import views
from nested_mil_tf.reports.pages.templates import TEMPLATES, target_section
from nested_mil_tf.reports.results import right_bags
from tf_records import storage
from tf_records.checks import data_warnings
from tf_records.column_checks import with_only


def write_report(path: str, name: str, parts: Sequence[Evaluation]) -> None:
    page = TEMPLATES.get_template("page.html").render(
        name=name,
        first=parts[0],
        whole=of_whole_cases(parts) if parts[1:] else None,
        targets=[(own.model.data.target_name, _section(own, at)) for at, own in enumerate(parts)],
    )
    storage.write_bytes(path, page.encode())


def _section(part: Evaluation, number: int) -> Markup:
    model, records, results = part.model, part.records, part.results
    return target_section(
        "target.html",
        number,
        **vars(part),
        source=records.description.source,
        configurations=views.configurations(model, results),
        mistake_count=int((~right_bags(model, results)).sum()),
        wrong_unflagged=int((~right_bags(model, results) & ~results.review).sum()),
        warnings=data_warnings(with_only(records, model.data.columns)),
    )
