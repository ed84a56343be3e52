"""audit.html, and its counts in the report."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from markupsafe import Markup

from nested_mil_tf.model.model import Model
from nested_mil_tf.reports.findings import KINDS, Finding
from nested_mil_tf.reports.metrics import all_metrics
from nested_mil_tf.reports.pages.mistakes import jpeg_base64
from nested_mil_tf.reports.pages.templates import TEMPLATES
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import Results
from tf_records import storage
from tf_records.contact_sheet import thumbnail
from tf_records.records import Records

AUDIT_PAGE, AUDIT_COUNTS = "audit.html", "audit.json"
_MOST_CARDS, _MOST_PHOTOS, _SIDE = 40, 6, 256
_IN_THE_REPORT = re.compile(r'<p id="audit".*?</p>', re.DOTALL)


@dataclass(frozen=True)
class Shown:
    jpeg_base64: str
    name: str
    case: str
    split: str


def write_audit_page(
    run: RunFolder,
    targets: Sequence[tuple[Model, Results]],
    records: Records,
    findings: Sequence[Finding],
    counts: Mapping[str, int],
) -> None:
    positions = {entry.id: position for position, entry in enumerate(records.entries)}

    def shown(bag: int, name: str) -> list[Shown]:
        """The photo of that name, or with none the bag's first few."""
        entry = records.entries[bag]
        photos = [own for own in records.read(bag).photos if name in ("", own.name)]
        return [
            Shown(
                jpeg_base64(thumbnail(own, _SIDE)),
                PureWindowsPath(own.name).name,
                entry.id,
                entry.split,
            )
            for own in photos[: 1 if name else _MOST_PHOTOS]
        ]

    def photos_of(finding: Finding) -> list[Shown]:
        other = positions.get(finding.other_case)
        beside = [] if other is None else shown(other, finding.other_photo)
        return [*shown(finding.bag, finding.photo), *beside]

    def cards(kind: str) -> list[tuple[Finding, list[Shown]]]:
        own = sorted((f for f in findings if f.kind == kind), key=lambda f: not f.crosses_splits)
        return [(finding, photos_of(finding)) for finding in own[:_MOST_CARDS]]

    rows_of = {
        model.target.name: _disagreement(model, own) for model, own in targets if len(own.bags)
    }
    page = TEMPLATES.get_template("audit.html").render(
        records=records,
        disagreement=lambda finding: rows_of[finding.target](finding.row),
        counts=counts,
        cards={kind: cards(kind) for kind in KINDS},
    )
    storage.write_bytes(run.file(AUDIT_PAGE), page.encode())


def _disagreement(model: Model, results: Results) -> Callable[[int], Markup]:
    """From a row of the results to what was answered and what was recorded."""
    context = {"model": model, "results": results, "metrics": all_metrics(results, model)}
    task: Any = TEMPLATES.get_template(f"tasks/{model.task.page}").make_module(context)
    return lambda row: task.answer_rows(task.errors_of(model, results, row))


def link_audit(run: RunFolder) -> None:
    """Puts the audit's counts into the report, whichever of the two was written first."""
    report = run.file("report.html")
    if storage.exists(report) and storage.exists(run.file(AUDIT_COUNTS)):
        counts = storage.read_json(run.file(AUDIT_COUNTS))
        notice = TEMPLATES.get_template("audit_link.html").render(counts=counts)
        page = _IN_THE_REPORT.sub(lambda _: notice, storage.read_bytes(report).decode(), count=1)
        storage.write_bytes(report, page.encode())
