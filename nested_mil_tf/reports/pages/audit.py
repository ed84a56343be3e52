"""audit.html, and its counts in the report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

from markupsafe import Markup

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.corrections import Corrections
from nested_mil_tf.reports.findings import KINDS, Finding
from nested_mil_tf.reports.pages.mistakes import jpeg_base64
from nested_mil_tf.reports.pages.templates import TEMPLATES, task_words
from nested_mil_tf.reports.stored_cases import recorded_answer
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.tasks.base import Results
from tf_records import storage
from tf_records.inspection.contact_sheet import thumbnail
from tf_records.records import Entry, Records

AUDIT_PAGE, AUDIT_COUNTS = "audit.html", "audit.json"
_MOST_CARDS, _MOST_PHOTOS, _SIDE = 40, 6, 256
_IN_THE_REPORT = re.compile(r'<p id="audit".*?</p>', re.DOTALL)


@dataclass(frozen=True)
class ShownPhoto:
    jpeg_base64: str
    name: str


@dataclass(frozen=True)
class ShownCase:
    entry: Entry
    photos: Sequence[ShownPhoto]
    recorded: Mapping[str, str | float | None]
    """By the target's name."""


def write_audit_page(
    run: RunFolder,
    targets: Sequence[tuple[TargetModel, Records, Results]],
    findings: Sequence[Finding],
    counts: Mapping[str, int],
    corrections: Corrections | None,
) -> None:
    records = targets[0][1]
    views = {model.spec.name: view for model, view, _ in targets}
    judged = {model.spec.name: (model, results) for model, _, results in targets}

    def shown(bag: int, photo_name: str) -> ShownCase:
        """Shows the photo of that name, or with no name the case's first few."""
        photos = [photo for photo in records.read(bag).photos if photo_name in ("", photo.name)]
        pictures = [
            ShownPhoto(jpeg_base64(thumbnail(photo, _SIDE)), PureWindowsPath(photo.name).name)
            for photo in photos[: 1 if photo_name else _MOST_PHOTOS]
        ]
        recorded = {name: recorded_answer(view.entries[bag]) for name, view in views.items()}
        return ShownCase(records.entries[bag], pictures, recorded)

    def cases_of(finding: Finding) -> list[ShownCase]:
        other = records.positions.get(finding.other_case)
        beside = [] if other is None else [shown(other, finding.other_photo)]
        return [shown(finding.bag, finding.photo), *beside]

    def cards(kind: str) -> list[tuple[Finding, list[ShownCase]]]:
        of_kind = [finding for finding in findings if finding.kind == kind]
        of_kind.sort(key=lambda finding: not finding.crosses_splits)
        return [(finding, cases_of(finding)) for finding in of_kind[:_MOST_CARDS]]

    def suggestion(finding: Finding) -> Markup:
        model, results = judged[finding.target]
        words = task_words(model)
        return words.suggestion(words.errors_of(model, results, finding.row))

    page = TEMPLATES.get_template("audit.html").render(
        records=records,
        suggestion=suggestion,
        counts=counts,
        corrections=corrections,
        cards={kind: cards(kind) for kind in KINDS},
    )
    storage.write_bytes(run.file(AUDIT_PAGE), page.encode())


def link_audit(run: RunFolder) -> None:
    """Puts the audit's counts into the report, whichever of the two was written first."""
    report = run.file("report.html")
    if storage.exists(report) and storage.exists(run.file(AUDIT_COUNTS)):
        counts = storage.read_json(run.file(AUDIT_COUNTS))
        notice = TEMPLATES.get_template("audit_link.html").render(counts=counts)
        page = _IN_THE_REPORT.sub(lambda _: notice, storage.read_bytes(report).decode(), count=1)
        storage.write_bytes(report, page.encode())
