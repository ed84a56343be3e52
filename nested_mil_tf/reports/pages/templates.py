"""The pages' templates, and the formats and figures that they may ask for."""

import jinja2

from nested_mil_tf.reports.pages import amounts, classes, confidence, history, numbers
from nested_mil_tf.reports.pages.mistakes import mistake_card
from nested_mil_tf.reports.pages.verdict import verdict

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nested_mil_tf.reports", "pages"),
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
TEMPLATES.filters.update(_FORMATS)
# A task's template chooses its sections and formats, and each section asks for its own figures.
TEMPLATES.globals.update(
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
    ladder_chart=confidence.ladder_chart,
    coverage_chart=confidence.coverage_chart,
    phase_charts=history.phase_charts,
    mistake_card=mistake_card,
    verdict_on=verdict,
)
