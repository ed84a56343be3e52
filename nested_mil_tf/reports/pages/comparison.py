"""comparison.html."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from nested_mil_tf.model.model import Model
from nested_mil_tf.reports.pages.mistakes import jpeg_base64
from nested_mil_tf.reports.pages.templates import TEMPLATES, target_section
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.contact_sheet import thumbnail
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


class Comparison(NamedTuple):
    """Of one target."""

    models: Sequence[Model]
    summary: dict[str, Any]
    changes: Sequence[Change]


def write_comparison_page(
    path: str,
    runs: Sequence[RunFolder],
    records: Records,
    verdict: str,
    parts: Sequence[Comparison],
) -> None:
    def cards(changes: Sequence[Change], kind: str) -> list[tuple[str, Change, list[str]]]:
        own = [change for change in changes if change.kind == kind][:_MOST_CARDS]
        bags = [records.read(change.bag) for change in own]
        return [
            (bag.id, change, [jpeg_base64(thumbnail(p, _SIDE)) for p in bag.photos[:_MOST_PHOTOS]])
            for bag, change in zip(bags, own, strict=True)
        ]

    def section(number: int, part: Comparison) -> tuple[str, Markup]:
        shown = {kind: cards(part.changes, kind) for kind in ("worse", "better")}
        context = {"model": part.models[1], "summary": part.summary, "cards": shown}
        return part.models[1].target.name, target_section("compared_target.html", number, **context)

    page = TEMPLATES.get_template("comparison.html").render(
        sides=[
            (run.name, own, run.training()) for run, own in zip(runs, parts[0].models, strict=True)
        ],
        verdict=verdict,
        targets=[section(*own) for own in enumerate(parts)],
    )
    storage.write_bytes(path, page.encode())
