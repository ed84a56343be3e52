"""Sums up a call of `predict` for the user: what needs review, and what could not be used."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.prediction.prediction_files import PredictionFiles
from nested_mil_tf.prediction.rows import Prediction, has_answer, reasons_in
from nested_mil_tf.review.reasons import CHECKS, LowConfidence
from tf_records import storage
from tf_records.bag import Source
from tf_records.photos.prepared_bags import Rejection
from tf_records.sources.left_out import (
    all_left_out,
    usage_summary,
    write_left_out,
    write_rejections,
)

_log = logging.getLogger(__name__)


@dataclass
class Totals:
    """Counts what the summary tells of a source's predictions."""

    cases: int = 0
    unanswered: int = 0
    flagged: int = 0
    flagged_despite_confidence: int = 0
    """The cases with a reason for review that no threshold on confidence would remove."""
    reasons: Counter[str] = field(default_factory=Counter)
    spot_checks: int = 0
    """Counted as the rows are written, since an active learner changes which they are."""
    photos: int = 0
    tagged_photos: int = 0
    """The photos that came without a view, and were given one by the model."""
    rejections: list[Rejection] = field(default_factory=list)

    def add(self, prediction: Prediction, card: ModelCard) -> None:
        """Counts one case, and its photos."""
        self.cases += 1
        if not has_answer(prediction.row):
            self.unanswered += 1
        if prediction.row["review"]:
            self.flagged += 1
        reasons = reasons_in(prediction.row)
        self.reasons.update(reasons)
        if any(reason != LowConfidence.reason for reason in reasons):
            self.flagged_despite_confidence += 1

        photos = prediction.bag.photos
        self.photos += len(photos)
        if card.tags_photos:
            self.tagged_photos += sum(photo.sub_bag not in card.sub_bags for photo in photos)
        self.rejections += prediction.rejections


def report_totals(totals: Totals, source: Source, card: ModelCard, files: PredictionFiles) -> None:
    """Logs the summary, and writes the tables of what was rejected and left out."""
    _log_reviews(totals, card, files.out)
    if files.explain:
        _log.info("The evidence is in %s.", files.evidence)
    _report_rejections(totals.rejections, files.rejections)
    _report_left_out(source, totals, files.left_out)
    _log_tagged_and_unanswered(totals, card)


def _log_reviews(totals: Totals, card: ModelCard, out: str) -> None:
    """Logs how many cases need a person and why. Warns if the review share can't be kept to."""
    _log.info(
        "Wrote %s: %d cases, %d of them for review, and %d spot checks.",
        out,
        totals.cases,
        totals.flagged,
        totals.spot_checks,
    )
    reason_counts = []
    for reason in CHECKS:
        if count := totals.reasons[reason]:
            reason_counts.append(f"{reason.replace('_', ' ')} {count:,}")
    if reason_counts:
        _log.info("The reasons: %s.", ", ".join(reason_counts))
    if card.review_share and totals.flagged_despite_confidence > card.review_share * totals.cases:
        _log.warning(
            "%d of the %d cases are flagged for reasons other than low confidence, which alone is "
            "more than --review_share=%g.",
            totals.flagged_despite_confidence,
            totals.cases,
            card.review_share,
        )


def _report_rejections(rejections: list[Rejection], path: str) -> None:
    """Writes the photos that could not be used, and warns of them. Empties an earlier table."""
    if rejections or storage.exists(path):
        write_rejections(path, rejections)
    if rejections:
        first = rejections[0]
        _log.warning(
            "Photos that could not be used: %d. The first is %s: %r: %s. %s lists them all.",
            len(rejections),
            first.origin,
            first.path,
            first.reason,
            path,
        )


def _report_left_out(source: Source, totals: Totals, path: str) -> None:
    """Writes and logs what the source's reader left out, if anything. Removes an earlier table."""
    storage.remove(path)
    if source.left_out:
        left_out = all_left_out(source, totals.rejections)
        write_left_out(path, left_out)
        used = {"case": totals.cases, "photo": totals.photos}
        _log.info("%s", usage_summary(used, "used", left_out, path))


def _log_tagged_and_unanswered(totals: Totals, card: ModelCard) -> None:
    """Logs how many photos the model gave a view to, and warns of cases without an answer."""
    if totals.tagged_photos:
        message = f"The model gave a view to {totals.tagged_photos} photos that had none."
        if card.tagging_accuracy:
            message += f" It was right on {card.tagging_accuracy:.0%} of held-out photos."
        _log.info("%s", message)
    if totals.unanswered:
        _log.warning("Cases without an answer: %d. The status column says why.", totals.unanswered)
