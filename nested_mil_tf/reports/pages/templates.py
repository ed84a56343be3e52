"""The pages' templates, and the formats and figures that they may ask for."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.pages import amounts, classes, confidence, history, numbers
from nested_mil_tf.reports.pages.mistakes import mistake_card

TEMPLATES = jinja2.Environment(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("nested_mil_tf.reports", own) for own in ("pages", "")]
    ),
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
        numbers.promised_percent,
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
    labels_chart=history.labels_chart,
    phase_charts=history.phase_charts,
    mistake_card=mistake_card,
)


def task_words(model: TargetModel, **context: Any) -> Any:
    """Returns the words and macros of the model's task, as a template would import them."""
    template = TEMPLATES.get_template(f"tasks/{model.task.page}")
    return template.make_module({"model": model, **context})


def plain_text(html: str) -> str:
    """Returns a piece of a page for the terminal, with a line for each paragraph."""
    paragraphs = (Markup(paragraph).striptags() for paragraph in html.split("</p>"))
    return "\n".join(filter(None, paragraphs))


def target_section(template: str, number: int, **context: Any) -> Markup:
    """The ids in it get the number of any target but the first, so that a page has each once."""
    html = TEMPLATES.get_template(template).render(**context)
    return Markup(re.sub(r'( id="| href="#)', rf"\g<1>t{number + 1}-", html) if number else html)
