"""Writes the files of `predict`: a row for each case of a source, and the tables beside it.

`predictions` in rows.py takes each case from the source to its row. Here the rows are ranked and
written, and totals.py sums them up for the user.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.cases import check_fits
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.prediction.active_learning import ActiveLearner
from nested_mil_tf.prediction.evidence_table import EVIDENCE_HEADER, evidence_rows
from nested_mil_tf.prediction.for_review import in_batches, with_evidence
from nested_mil_tf.prediction.prediction_files import PredictionFiles
from nested_mil_tf.prediction.rows import Prediction, RankedRows, Row, header, predictions
from nested_mil_tf.prediction.totals import Totals, report_totals
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.photos.prepared_bags import check_size
from tf_records.progress import progress
from tf_records.tables.write import RowWriter, table_rows

_log = logging.getLogger(__name__)

Keeper = Callable[[Sequence[Prediction]], None]
"""Keeps a batch of answered cases, on a review page or in a memory."""


def write_predictions(
    model: Served,
    source: Source,
    files: PredictionFiles,
    earlier_photos: EarlierPhotos,
    spot_share: float,
    keepers: Sequence[Keeper] = (),
    active_learner: ActiveLearner | None = None,
) -> None:
    """Answers every case of the source, writes the `files`, and logs a summary.

    The tables of predictions and evidence appear only if every case has been answered.

    Args:
        earlier_photos: the photos to find reuse in.
        spot_share: the share of all cases that are drawn as spot checks.
        keepers: each is called with every batch of cases, in which those that need a person are
            explained. With an active learner, the cases that it chooses come again at the end.
        active_learner: chooses the cases to mark in `label_next`, and which are spot checks.
    """
    card = model.card
    case_count = check_source(source, card)
    _log.info("%s", model.describe_device())
    totals = Totals()
    columns = header(card)
    if active_learner:
        columns.append("label_next")

    with (
        RankedRows() as ranked_rows,
        table_rows(files.out, columns) as write_row,
        _evidence_writer(files, card) as write_evidence,
    ):
        stream = predictions(
            model,
            source.bags,
            earlier_photos,
            explain=files.explain,
            spot_share=spot_share,
            are_prepared=source.is_prepared,
        )
        for batch in in_batches(progress(stream, "Predicting", case_count, "cases")):
            if active_learner:  # Until it has chosen, no case needs a person.
                batch = [one._replace(row=_marked_for_labelling(one.row, {})) for one in batch]
            if files.explain or keepers:
                batch = with_evidence(batch, model, earlier_photos, explain=files.explain)
            for prediction in batch:
                if active_learner:
                    active_learner.add(prediction)
                ranked_rows.add(prediction)
                totals.add(prediction, card)
                write_evidence(prediction)
            for keep in keepers:
                keep(batch)

        # Ranks, and the cases to label, are known only once every case has been seen.
        to_label = active_learner.chosen_cases() if active_learner else None
        totals.spot_checks = _write_rows(ranked_rows, to_label, write_row)
        if keepers and to_label:
            for batch in in_batches(_explain_cases_to_label(model, source, to_label)):
                for keep in keepers:
                    keep(batch)

    if not files.explain:
        files.remove_earlier_evidence()
    report_totals(totals, source, card, files)


def check_source(source: Source, card: ModelCard) -> int:
    """Returns the count of cases. Raises an InputError for any that the model could not take.

    It opens no photo, so a mistake in the last case is told before the work on the first.
    """
    input_for(card).check_features(source.schema.feature_names, source.name)
    case_count = 0
    has_proposals = False
    for bag in source.bags:
        check_size(bag)
        check_fits(bag, card)
        has_proposals |= any(photo.proposals is not None for photo in bag.photos)
        case_count += 1
    if card.takes_proposals and not has_proposals:
        raise InputError("This model was trained on region proposals. Give them with --proposals.")
    return case_count


@contextmanager
def _evidence_writer(
    files: PredictionFiles, card: ModelCard
) -> Iterator[Callable[[Prediction], None]]:
    """Gives a function that writes the next case's evidence, or does nothing without `explain`."""
    if not files.explain:
        yield lambda prediction: None
        return
    case_number = 0
    with table_rows(files.evidence, EVIDENCE_HEADER) as write_row:

        def write_evidence(prediction: Prediction) -> None:
            nonlocal case_number
            # Only now, so that it outlives a call that fails before its first answer.
            if not case_number:
                files.remove_earlier_evidence()
            case_number += 1
            found = prediction.evidence(card)
            for row in evidence_rows(prediction.bag, found, files.pictures, case_number):
                write_row(row)

        yield write_evidence


def _write_rows(
    rows: Iterable[Row], to_label: Mapping[str, bool] | None, write_row: RowWriter
) -> int:
    """Writes the rows, with any choice of cases to label. Returns how many are spot checks."""
    spot_checks = 0
    for row in rows:
        if to_label is not None:
            row = _marked_for_labelling(row, to_label)
        if row["spot_check"]:
            spot_checks += 1
        write_row([str(cell).lower() if isinstance(cell, bool) else cell for cell in row.values()])
    return spot_checks


def _marked_for_labelling(row: Row, to_label: Mapping[str, bool]) -> Row:
    """Returns the row with `label_next`, and as a spot check only if the active learner drew it.

    `to_label` says, by the id of each chosen case, whether it was drawn at random.
    """
    case_id = row["bag_id"]
    return row | {"spot_check": to_label.get(case_id, False), "label_next": case_id in to_label}


def _explain_cases_to_label(
    model: Served, source: Source, to_label: Mapping[str, bool]
) -> Iterator[Prediction]:
    """Yields the chosen cases, answered again with evidence, since their photos were not kept.

    No reuse is looked for: the active learner chooses no case that has any.
    """
    bags = [bag for bag in source.bags if bag.id in to_label]
    with EarlierPhotos() as no_photos:
        for prediction in predictions(
            model, bags, no_photos, explain=True, are_prepared=source.is_prepared
        ):
            yield prediction._replace(row=_marked_for_labelling(prediction.row, to_label))
