"""comparison.html."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nested_mil_tf.model.model import Model
from nested_mil_tf.reports.pages.mistakes import jpeg_base64
from nested_mil_tf.reports.pages.templates import TEMPLATES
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


def write_comparison_page(
    path: str,
    runs: Sequence[RunFolder],
    models: Sequence[Model],
    records: Records,
    summary: Mapping[str, Any],
    changes: Sequence[Change],
) -> None:
    def cards(kind: str) -> list[tuple[str, Change, list[str]]]:
        own = [change for change in changes if change.kind == kind][:_MOST_CARDS]
        bags = [records.read(change.bag) for change in own]
        return [
            (bag.id, change, [jpeg_base64(thumbnail(p, _SIDE)) for p in bag.photos[:_MOST_PHOTOS]])
            for bag, change in zip(bags, own, strict=True)
        ]

    page = TEMPLATES.get_template("comparison.html").render(
        sides=[(run.name, model, run.training()) for run, model in zip(runs, models, strict=True)],
        summary=summary,
        cards={kind: cards(kind) for kind in ("worse", "better")},
    )
    storage.write_bytes(path, page.encode())
