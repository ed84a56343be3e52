"""`predict`: a row of answers for each bag of a source."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.cases import check_fits
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.prediction.active_learning import ActiveLearner
from nested_mil_tf.prediction.evidence_table import evidence_rows
from nested_mil_tf.prediction.prediction_files import EVIDENCE_HEADER, PredictionFiles
from nested_mil_tf.prediction.ranked_rows import RankedRows
from nested_mil_tf.prediction.rows import Prediction, has_answer, header, predictions, reasons_in
from nested_mil_tf.review.reasons import CHECKS, LowConfidence
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from tf_records import storage
from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.photos.prepared_bags import Rejection, check_size
from tf_records.progress import progress
from tf_records.sources.left_out import account, all_left_out, write_left_out
from tf_records.tables.write import table_rows, write_rejections

_log = logging.getLogger(__name__)

OnCase = Callable[[Prediction], None]


def write_predictions(
    served: Served,
    source: Source,
    files: PredictionFiles,
    earlier: EarlierPhotos,
    spot_share: float,
    for_a_person: OnCase | None = None,
    to_label: ActiveLearner | None = None,
) -> None:
    card, total = served.card, check_source(source, served.card)
    _log.info("%s", served.device_line())
    rejections, tally = list[Rejection](), Counter[str]()
    with ExitStack() as open_files:
        rows = open_files.enter_context(RankedRows())
        write = open_files.enter_context(
            table_rows(files.out, [*header(card), *["label_next"] * bool(to_label)])
        )
        if files.explain:
            files.remove_earlier_evidence()
            write_evidence = open_files.enter_context(table_rows(files.evidence, EVIDENCE_HEADER))
        made = predictions(
            served,
            source.bags,
            earlier,
            explain=files.explain,
            spot_share=spot_share,
            are_prepared=source.is_prepared,
        )
        for number, prediction in enumerate(progress(made, "Predicting", total, "cases"), 1):
            bag, row = prediction.bag, prediction.row
            if to_label:
                to_label.add(prediction)
            elif for_a_person and (row["review"] or row["spot_check"]):
                for_a_person(prediction)
            rejections += prediction.rejections
            rows.add(prediction)
            tally.update(review=int(row["review"]), unanswered=int(not has_answer(row)))
            tally.update(reasons_in(row), spot_checks=int(row["spot_check"]))
            if set(reasons_in(row)) - {LowConfidence.reason}:
                tally["flagged_anyway"] += 1
            untagged = [p for p in bag.photos if p.sub_bag not in card.sub_bags]
            tally.update(photo=len(bag.photos), tagged=len(untagged) * card.tags_photos)
            if files.explain:
                found = prediction.evidence(card)
                for cells in evidence_rows(bag, found, files.pictures, number):
                    write_evidence(cells)
        chosen = to_label.chosen() if to_label else {}
        for row in rows:
            if to_label:
                row |= {
                    "spot_check": chosen.get(row["bag_id"], False),
                    "label_next": row["bag_id"] in chosen,
                }
                tally["spot_checks"] = sum(chosen.values())
            write([str(own).lower() if isinstance(own, bool) else own for own in row.values()])
        if for_a_person and chosen:
            _show(served, source, chosen, for_a_person)
    counts = total, tally["review"], tally["spot_checks"]
    _log.info("Wrote %s: %d cases, %d of them for review, and %d spot checks.", files.out, *counts)
    if reasons := [
        f"{reason.replace('_', ' ')} {tally[reason]:,}" for reason in CHECKS if tally[reason]
    ]:
        _log.info("The reasons: %s.", ", ".join(reasons))
    if card.review_share and tally["flagged_anyway"] > card.review_share * total:
        _log.warning(
            "%d of the %d cases are flagged for reasons other than low confidence, which alone is "
            "more than --review_share=%g.",
            *(tally["flagged_anyway"], total, card.review_share),
        )
    if files.explain:
        _log.info("The evidence is in %s.", files.evidence)
    else:
        files.remove_earlier_evidence()
    _report_left_out(source, rejections, {"case": total, "photo": tally["photo"]}, files)
    if tally["tagged"]:
        accuracy = card.tagging_accuracy
        record = f" It was right on {accuracy:.0%} of held-out photos." if accuracy else ""
        _log.info("The model gave a view to %d photos that had none.%s", tally["tagged"], record)
    if tally["unanswered"]:
        _log.warning(
            "Cases without an answer: %d. The status column says why.", tally["unanswered"]
        )


def _show(served: Served, source: Source, chosen: Mapping[str, bool], for_a_person: OnCase) -> None:
    bags = [bag for bag in source.bags if bag.id in chosen]
    with EarlierPhotos() as none:
        for own in predictions(served, bags, none, explain=True, are_prepared=source.is_prepared):
            marks = {"spot_check": chosen[own.bag.id], "label_next": True}
            for_a_person(own._replace(row=own.row | marks))


def check_source(source: Source, card: ModelCard) -> int:
    """Counts the bags, and finds what would stop the job before a photo is opened."""
    input_for(card).check_features(source.schema.feature_names, source.name)
    total, has_proposals = 0, False
    for bag in source.bags:
        check_size(bag)
        check_fits(bag, card)
        has_proposals |= any(photo.proposals is not None for photo in bag.photos)
        total += 1
    if card.takes_proposals and not has_proposals:
        raise InputError("This model was trained on region proposals. Give them with --proposals.")
    return total


def _report_left_out(
    source: Source, rejections: Sequence[Rejection], used: dict[str, int], files: PredictionFiles
) -> None:
    if rejections or storage.exists(files.rejections):
        write_rejections(files.rejections, rejections)
    if rejections:
        first = rejections[0]
        _log.warning(
            "Photos that could not be used: %d. The first is %s: %r: %s. %s lists them all.",
            *(len(rejections), first.origin, first.path, first.reason, files.rejections),
        )
    storage.remove(files.left_out)
    if source.left_out:
        items = all_left_out(source, rejections)
        write_left_out(files.left_out, items)
        _log.info("%s", account(used, "used", items, files.left_out))
