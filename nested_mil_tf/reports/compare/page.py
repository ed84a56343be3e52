"""Writes comparison.html, and the same words for the terminal."""

from typing import Any, NamedTuple

from markupsafe import Markup, escape

from nested_mil_tf.reports.compare.comparison import Change, Comparison, TargetComparison
from nested_mil_tf.reports.compare.paired import BETTER, WORSE
from nested_mil_tf.reports.pages.templates import (
    import_template,
    jpeg_base64,
    plain_text,
    render,
    task_words,
    with_target_ids,
)
from tf_records import storage
from tf_records.inspection.contact_sheet import thumbnail
from tf_records.records import Records

_MOST_CARDS = 18
_MOST_PHOTOS = 6
_PHOTO_SIDE = 200


class _Card(NamedTuple):
    """Holds what the page shows of one changed case."""

    case_id: str
    change: Change
    jpegs_base64: list[str]


def write_comparison_page(path: str, comparison: Comparison, records: Records) -> None:
    """Writes the recommendation, and each target's figures and most changed cases."""
    sections = {
        target.name: with_target_ids(_render_target(target, records), position)
        for position, target in enumerate(comparison.targets)
    }
    # The heading says when and on what each run was trained, for which any target will do.
    page = render(
        "compare/page.html",
        old_run=comparison.old_run,
        new_run=comparison.new_run,
        models=comparison.targets[0].models,
        old_training=comparison.old_run.targets[0].training(),
        new_training=comparison.new_run.targets[0].training(),
        summary=comparison.summary,
        opening=_render_opening(comparison),
        sections=sections,
    )
    storage.write_bytes(path, page.encode())


def comparison_text(comparison: Comparison) -> str:
    """Returns the page's opening and figures as plain text, for the terminal."""
    lines = [plain_text(_render_opening(comparison))]
    for target in comparison.targets:
        figures = _figures_in_words(target)
        heading = f"{target.name}: " if target.name else ""
        lines += ["", heading + plain_text(figures.sentence())]
        for row in figures.rows:
            title, old, new = (plain_text(escape(cell)) for cell in row)
            lines.append(f"  {title}. Old: {old}. New: {new}.")
    return "\n".join(lines)


def _render_opening(comparison: Comparison) -> Markup:
    """Returns the HTML of the recommendation, and of the figures of whole cases."""
    # The opening uses a task's words only if there is one target.
    words = task_words(comparison.targets[0].models.new)
    return render("compare/opening.html", summary=comparison.summary, words=words)


def _render_target(target: TargetComparison, records: Records) -> Markup:
    """Returns the HTML of a target's figures, and of its largest losses and gains."""
    cards = {}
    for kind in (WORSE, BETTER):
        changes = [change for change in target.changes if change.kind == kind]
        cards[kind] = [_card(change, records) for change in changes[:_MOST_CARDS]]
    figures = _figures_in_words(target)
    return render("compare/target.html", figures=figures, summary=target.summary, cards=cards)


def _card(change: Change, records: Records) -> _Card:
    """Returns a changed case with thumbnails of its first few photos."""
    case = records.read(change.bag)
    jpegs = [jpeg_base64(thumbnail(photo, _PHOTO_SIDE)) for photo in case.photos[:_MOST_PHOTOS]]
    return _Card(case.id, change, jpegs)


def _figures_in_words(target: TargetComparison) -> Any:
    """Returns a template with a `sentence()` on the target, and `rows` of title, old and new."""
    model = target.models.new
    return import_template(
        "compare/figures.html",
        summary=target.summary,
        words=task_words(model),
        lower_is_better=model.task.lower_is_better,
    )
