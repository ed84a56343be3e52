"""Renders the pages' Jinja templates, which are named by their path under reports/."""

import base64
import io
import re
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.pages import errors, numbers

_JPEG_QUALITY = 80
_START_OF_ID_OR_LINK = re.compile(r'( id="| href="#)')
_NUMBER_FORMATS = {
    "amount": numbers.amount,
    "counted": numbers.counted,
    "decimal": numbers.decimal,
    "grouped": numbers.grouped,
    "percent": numbers.percent,
    "points": numbers.points,
    "promised_percent": numbers.promised_percent,
    "ratio": numbers.ratio,
    "signed_amount": numbers.signed_amount,
    "signed_decimal": numbers.signed_decimal,
}

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nested_mil_tf.reports", ""),
    extensions=["jinja2.ext.do"],
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# A format is a filter, and also a value, so that a task's template can choose one.
_TEMPLATES.filters.update(_NUMBER_FORMATS)
_TEMPLATES.globals.update(
    _NUMBER_FORMATS, label_errors=errors.label_errors, amount_error=errors.amount_error
)


def render(template: str, /, **context: Any) -> Markup:
    """Returns a template's HTML, marked so that another template does not escape it again."""
    return Markup(_TEMPLATES.get_template(template).render(**context))


def import_template(template: str, /, **context: Any) -> Any:
    """Returns an object whose attributes are the variables and macros that a template defines."""
    return _TEMPLATES.get_template(template).make_module(context)


def task_words(model: TargetModel) -> Any:
    """Returns the words and macros of the model's task. tasks/base.html lists them."""
    return import_template(f"pages/tasks/{model.task.page}", model=model)


def with_target_ids(html: Markup, position: int) -> Markup:
    """Returns the HTML of the target at this position, with ids that no other target's has.

    From the second target on, ids and the links to them start with "t2-", "t3-" and so on.
    """
    if position == 0:
        return html
    return Markup(_START_OF_ID_OR_LINK.sub(rf"\g<1>t{position + 1}-", str(html)))


def plain_text(html: str) -> str:
    """Returns a piece of a page for the terminal, with a line for each paragraph."""
    paragraphs = [Markup(paragraph).striptags() for paragraph in html.split("</p>")]
    return "\n".join(paragraph for paragraph in paragraphs if paragraph)


def jpeg_base64(image: Image.Image) -> str:
    """Returns an image as a JPEG in base64, for a `data:` URL inside a page."""
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=_JPEG_QUALITY)
    return base64.b64encode(encoded.getvalue()).decode()
