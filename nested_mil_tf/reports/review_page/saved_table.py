"""The table that the review page saves, which `records --append` reads as a manifest.

All its cells are made here but the last ones, the decision, which the page's script adds. A memory
keeps the same cells, so its decisions are read in the same way.
"""

from datetime import date
from typing import NamedTuple

from nested_mil_tf.inference.model_card import ModelCard, target_prefix, without_prefix
from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.prediction.rows import Prediction, Row, has_answer
from nested_mil_tf.review.reasons import SEPARATOR
from tf_records import reviews, storage
from tf_records.bag import Bag
from tf_records.photos.fetched_photos import FetchedPhoto
from tf_records.schema import TargetSpec
from tf_records.tables.cells import escape_formula
from tf_records.tables.table import column_key
from tf_records.writing.shards import photo_hash

_PHOTO_COLUMNS = ("bag_id", "sub_bag", "path")


class _PhotoFile(NamedTuple):
    """Says where a photo lies, and which view it was given as."""

    view: str
    path: str


def saved_header(card: ModelCard) -> list[str]:
    """Returns the columns: the photo's, the case's, the review's, and the decision's."""
    header = [*_PHOTO_COLUMNS, *_shared_columns(card), *_decision_columns(card)]
    return [escape_formula(name) for name in header]


def decision_column(target: TargetSpec) -> str:
    """Returns the column of a reviewer's answer, which is where `records` looks for the target."""
    return target.name or target.amount_name or "label"


def saved_rows(prediction: Prediction, card: ModelCard, photo_folder: str) -> list[list[str]]:
    """Returns a row for each usable photo, or one if there is none, up to the decision's columns.

    Paths are absolute, so the table can be anywhere. `photo_folder` is as in `_photo_files`.
    """
    files = _photo_files(prediction, photo_folder)
    checksums = " ".join(filter(None, (reviews.photo_checksum(file.path) for file in files)))
    shared_cells = saved_cells(prediction, card) | {reviews.PHOTO_CHECKSUMS: checksums}
    rows = []
    for file in files or [_PhotoFile("", "")]:
        cells = [prediction.bag.id, file.view, file.path, *shared_cells.values()]
        rows.append([escape_formula(cell) for cell in cells])
    return rows


def saved_cells(prediction: Prediction, card: ModelCard) -> dict[str, str]:
    """Returns the cells that all of a case's rows share, by column. The checksums are blank."""
    case = prediction.as_given
    row = prediction.row
    today = date.today().isoformat()
    # A case that --label_next drew at random is saved as "drawn" and not "true". The records then
    # treat it as an ordinary labelled case, which may be trained on, and not as a spot check.
    is_drawn_to_label = row["spot_check"] and row.get("label_next")
    cells = [
        *_case_cells(case, card, today),
        case.group or "",
        reviews.EXACT_ID_START + case.id,
        "",
        "drawn" if is_drawn_to_label else _true_or_false(row["spot_check"]),
        _true_or_false(row["review"]),
        today,
        card.model_id,
    ]
    for target in card.targets:
        cells += _answer_cells(target, row, card.promises.get(target.name))
    return dict(zip(_shared_columns(card), cells, strict=True))


def _decision_columns(card: ModelCard) -> list[str]:
    return [reviews.VERDICT, reviews.NOTE, *map(decision_column, card.targets)]


def _shared_columns(card: ModelCard) -> list[str]:
    """Returns the case's own columns, and then those about its review."""
    review_columns = [
        "group",
        reviews.EXACT_ID,
        reviews.PHOTO_CHECKSUMS,
        reviews.SPOT_CHECK,
        reviews.FLAGGED,
        reviews.PREDICTED_ON,
        reviews.MODEL_ID,
    ]
    for target in card.targets:
        review_columns += [target_prefix(target) + name for name in _answer_columns(target)]

    # A case's column gets a prefix if its name means something else in this table.
    reserved = [*_PHOTO_COLUMNS, *review_columns, *_decision_columns(card), "label"]
    reserved += [*reviews.DECISION_COLUMNS, reviews.TAKEN_BACK]
    reserved_keys = {column_key(name) for name in reserved}
    case_columns = [
        reviews.INPUT_PREFIX + name if column_key(name) in reserved_keys else name
        for name in _case_columns(card)
    ]
    return [*case_columns, *review_columns]


def flagged_target_names(row: Row) -> list[str]:
    """Returns the names of the flagged targets in a row of predictions, for a model of several."""
    return row.get("review_targets", "").split(SEPARATOR)


def _photo_files(prediction: Prediction, photo_folder: str) -> list[_PhotoFile]:
    """Returns the files of the usable photos, and writes those that have none of their own.

    Those came as bytes, or from an address, which may be secret or expire. They are written into
    `photo_folder`. If that is "", records hold them, and they are left out.
    """
    rejected = {rejection.path for rejection in prediction.rejections}
    files = []
    for photo in prediction.as_given.photos:
        if photo.name in rejected:
            continue
        content = photo.content
        if isinstance(content, FetchedPhoto):
            content = storage.read_bytes(content)
        if isinstance(content, str):
            files.append(_PhotoFile(photo.sub_bag, content))
        elif photo_folder:
            # Named by its content, it replaces no photo of an earlier page.
            path = storage.join(photo_folder, photo_hash(content))
            storage.write_bytes(path, content)
            files.append(_PhotoFile(photo.sub_bag, storage.resolve(path)))
    return files


def _case_columns(card: ModelCard) -> list[str]:
    """Returns the records' input columns, used by the model or not, and their column of dates."""
    names = [*(column.name for column in card.columns), *card.ignored_columns]
    if card.dates and column_key(card.dates.name) not in map(column_key, names):
        names.append(card.dates.name)
    return names


def _case_cells(case: Bag, card: ModelCard, today: str) -> list[str]:
    """Returns the cells of `_case_columns`. An undated case gets today, unless that is an input."""
    given = {**case.metadata, **case.columns}
    cells = {column_key(name): cell for name, cell in given.items()}
    if card.dates:
        date_key = column_key(card.dates.name)
        is_input = any(column_key(column.name) == date_key for column in card.columns)
        if not is_input:
            cells[date_key] = case.date or cells.get(date_key, today)
    return [cells.get(column_key(name), "") for name in _case_columns(card)]


def _answer_columns(target: TargetSpec) -> list[str]:
    """Returns the columns that keep what the model said of a target, without their prefix."""
    names = [reviews.ANSWER, reviews.PROMISED]
    if target.name:  # Only one of several targets has a name, and a flag of its own.
        names.append(reviews.IN_DOUBT)
    if target.amount_name:
        names.append(reviews.MODEL_VALUE)
    return names


def _answer_cells(target: TargetSpec, row: Row, promised: float | None) -> list[str]:
    """Returns the cells of `_answer_columns`, from a row of predictions."""
    cells = {
        reviews.PROMISED: str(promised or ""),
        reviews.IN_DOUBT: _true_or_false(target.name in flagged_target_names(row)),
    }
    if has_answer(row):
        answer = without_prefix(row, target)
        cells[reviews.ANSWER] = task_of(target).answer_text(answer)
        cells[reviews.MODEL_VALUE] = str(answer.get("value", ""))
    return [cells.get(name, "") for name in _answer_columns(target)]


def _true_or_false(is_true: bool) -> str:
    return "true" if is_true else "false"
