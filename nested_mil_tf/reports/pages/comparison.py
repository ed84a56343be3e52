"""comparison.html."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.pages.mistakes import jpeg_base64
from nested_mil_tf.reports.pages.templates import TEMPLATES, plain_text, target_section, task_words
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.inspection.contact_sheet import thumbnail
from tf_records.records import Records

_MOST_CARDS, _MOST_PHOTOS, _SIDE = 18, 6, 200


class Change(NamedTuple):
    """A case whose answer or flag changed. They sort with the largest change first."""

    rank: float
    gain: float
    bag: int
    truth: object
    answers: tuple[object, object]
    review: tuple[bool, bool]

    @property
    def kind(self) -> str:
        return "better" if self.gain > 0 else "worse" if self.gain < 0 else "neither"


class TargetComparison(NamedTuple):
    name: str
    """Empty if both runs have one target."""
    models: Sequence[TargetModel]
    summary: dict[str, Any]
    changes: Sequence[Change]


class Comparison(NamedTuple):
    runs: Sequence[RunFolder]
    summary: dict[str, Any]
    """The content of comparison.json."""
    targets: Sequence[TargetComparison]


def write_comparison_page(path: str, comparison: Comparison, records: Records) -> None:
    def cards(changes: Sequence[Change], kind: str) -> list[tuple[str, Change, list[str]]]:
        shown = [change for change in changes if change.kind == kind][:_MOST_CARDS]
        bags = [records.read(change.bag) for change in shown]
        return [
            (bag.id, change, [jpeg_base64(thumbnail(p, _SIDE)) for p in bag.photos[:_MOST_PHOTOS]])
            for bag, change in zip(bags, shown, strict=True)
        ]

    def section(number: int, target: TargetComparison) -> Markup:
        shown = {kind: cards(target.changes, kind) for kind in ("worse", "better")}
        context = {"figures": _figures(target), "summary": target.summary, "cards": shown}
        return target_section("compared_target.html", number, **context)

    runs, targets = comparison.runs, comparison.targets
    page = TEMPLATES.get_template("comparison.html").render(
        sides=[
            (run.name, model, run.training())
            for run, model in zip(runs, targets[0].models, strict=True)
        ],
        summary=comparison.summary,
        opening=_opening(comparison),
        targets=[(target.name, section(number, target)) for number, target in enumerate(targets)],
    )
    storage.write_bytes(path, page.encode())


def comparison_text(comparison: Comparison) -> str:
    """Returns the page's opening and figures for the terminal."""
    lines = [plain_text(_opening(comparison))]
    for target in comparison.targets:
        figures = _figures(target)
        heading = f"{target.name}: " if target.name else ""
        lines += ["", heading + plain_text(figures.sentence())]
        for row in figures.rows:
            title, old, new = (plain_text(escape(cell)) for cell in row)
            lines.append(f"  {title}. Old: {old}. New: {new}.")
    return "\n".join(lines)


def _opening(comparison: Comparison) -> Markup:
    words = task_words(comparison.targets[0].models[1])
    template = TEMPLATES.get_template("compared_opening.html")
    return Markup(template.render(summary=comparison.summary, words=words))


def _figures(target: TargetComparison) -> Any:
    model = target.models[1]
    context = {
        "summary": target.summary,
        "words": task_words(model),
        "lower_is_better": model.task.lower_is_better,
    }
    return TEMPLATES.get_template("compared_figures.html").make_module(context)
