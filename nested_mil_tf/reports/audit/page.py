"""Writes audit.html, and puts the audit's counts into report.html."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

from markupsafe import Markup

from nested_mil_tf.reports.audit.corrections import Corrections
from nested_mil_tf.reports.audit.findings import KINDS, AuditedTarget, Finding
from nested_mil_tf.reports.pages.templates import jpeg_base64, render, task_words
from nested_mil_tf.reports.stored_cases import recorded_answer
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.inspection.contact_sheet import thumbnail
from tf_records.records import Entry, Records

PAGE_FILE = "audit.html"
COUNTS_FILE = "audit.json"
_MOST_CARDS = 40
_MOST_PHOTOS = 6
_PHOTO_SIDE = 256
_NOTICE_IN_REPORT = re.compile(r'<p id="audit".*?</p>', re.DOTALL)


class _ShownPhoto(NamedTuple):
    """A thumbnail, with its file's name."""

    jpeg_base64: str
    name: str


class _ShownCase(NamedTuple):
    """Holds what a card shows of a case."""

    entry: Entry
    photos: Sequence[_ShownPhoto]
    recorded: Mapping[str, str | float | None]
    """The recorded answers, by the target's name."""


class _Card(NamedTuple):
    """Holds what the page shows of one finding."""

    finding: Finding
    cases: Sequence[_ShownCase]
    """The finding's case, and then the other one if the records have it."""
    suggestion: Markup | None
    """What the model says in place of a suspect label."""


def write_audit_page(
    run: RunFolder,
    records: Records,
    targets: Sequence[AuditedTarget],
    findings: Sequence[Finding],
    counts: Mapping[str, int],
    corrections: Corrections | None,
) -> None:
    """Writes a card for the first findings of each kind. Reuse across splits is shown first."""
    target_named = {target.model.spec.name: target for target in targets}
    cards = {}
    for kind in KINDS:
        of_kind = [finding for finding in findings if finding.kind == kind]
        of_kind.sort(key=lambda finding: not finding.crosses_splits)
        cards[kind] = [_card(finding, records, target_named) for finding in of_kind[:_MOST_CARDS]]
    page = render(
        "audit/page.html", records=records, counts=counts, corrections=corrections, cards=cards
    )
    storage.write_bytes(run.file(PAGE_FILE), page.encode())


def _card(finding: Finding, records: Records, targets: Mapping[str, AuditedTarget]) -> _Card:
    """Returns a finding with its one or two cases. `targets` are by name."""
    cases = [_shown_case(finding.bag, finding.photo, records, targets)]
    other_bag = records.positions.get(finding.other_case)
    if other_bag is not None:
        cases.append(_shown_case(other_bag, finding.other_photo, records, targets))
    suggestion = None
    if finding.row is not None:
        model, _, results = targets[finding.target]
        words = task_words(model)
        suggestion = words.suggestion(words.errors_of(model, results, finding.row))
    return _Card(finding, cases, suggestion)


def _shown_case(
    bag: int, photo_name: str, records: Records, targets: Mapping[str, AuditedTarget]
) -> _ShownCase:
    """Returns a case with its photo of that name, or with its first few if the name is empty."""
    photos = records.read(bag).photos
    if photo_name:
        chosen = [photo for photo in photos if photo.name == photo_name][:1]
    else:
        chosen = list(photos[:_MOST_PHOTOS])
    # PureWindowsPath splits at both kinds of slash, so it finds the file's name from any system.
    shown = [
        _ShownPhoto(jpeg_base64(thumbnail(photo, _PHOTO_SIDE)), PureWindowsPath(photo.name).name)
        for photo in chosen
    ]
    recorded = {
        name: recorded_answer(target.records.entries[bag]) for name, target in targets.items()
    }
    return _ShownCase(records.entries[bag], shown, recorded)


def link_audit(run: RunFolder) -> None:
    """Puts the audit's counts into the report, once the run has both. Either may come first."""
    report_path = run.file("report.html")
    counts_path = run.file(COUNTS_FILE)
    if not (storage.exists(report_path) and storage.exists(counts_path)):
        return
    notice = render("audit/report_notice.html", counts=storage.read_json(counts_path))
    report = storage.read_bytes(report_path).decode()
    # A function keeps `sub` from reading backslashes in the notice.
    report = _NOTICE_IN_REPORT.sub(lambda _: str(notice), report, count=1)
    storage.write_bytes(report_path, report.encode())
