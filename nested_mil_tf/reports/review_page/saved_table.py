"""The manifest that the page saves. Its script adds each case's decisions as the last cells."""

from datetime import date

from nested_mil_tf.inference.model_card import ModelCard, target_prefix, without_prefix
from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.prediction.rows import Prediction, Row, has_answer
from nested_mil_tf.review.reasons import SEPARATOR
from tf_records import reviews, storage
from tf_records.bag import Bag
from tf_records.schema import TargetSpec
from tf_records.tables.formulas import as_text
from tf_records.tables.table import column_key
from tf_records.writing.shards import photo_hash


def saved_header(card: ModelCard) -> list[str]:
    before = ["bag_id", "sub_bag", "path"]
    after = ["group", reviews.EXACT_ID, reviews.PHOTO_CHECKSUMS, reviews.SPOT_CHECK]
    after += [reviews.FLAGGED, reviews.PREDICTED_ON, reviews.MODEL_ID]
    for target in card.targets:
        after += [target_prefix(target) + name for name in _answer_columns(target)]
    after += [target.name or target.amount_name or "label" for target in card.targets]
    taken = set(map(column_key, (*before, *after, "label")))
    case_columns = [
        reviews.INPUT_PREFIX + name if column_key(name) in taken else name
        for name in _case_columns(card)
    ]
    return list(map(as_text, (*before, *case_columns, *after)))


def saved_rows(prediction: Prediction, card: ModelCard, photo_folder: str) -> list[list[str]]:
    """Returns a row a photo. Paths are absolute, so the table can be anywhere."""
    case, row, today = prediction.as_given, prediction.row, date.today().isoformat()
    # A case that was drawn to be labelled is like any other: it may train, and it makes figures.
    is_ordinary = row["spot_check"] and row.get("label_next")
    spot_check = "drawn" if is_ordinary else _written(row["spot_check"])
    files = _photo_files(prediction, photo_folder)
    checksums = [reviews.photo_checksum(path) for _, path in files]

    cells = [
        *_case_cells(case, card, today),
        case.group or "",
        reviews.EXACT_ID_START + case.id,
    ]
    cells += [" ".join(filter(None, checksums)), spot_check, _written(row["review"])]
    cells += [today, card.model_id]
    for target in card.targets:
        answered = _answer_cells(target, row, card.promises.get(target.name))
        cells += [answered.get(name, "") for name in _answer_columns(target)]
    return [list(map(as_text, [case.id, *file, *cells])) for file in files or [("", "")]]


def _photo_files(prediction: Prediction, photo_folder: str) -> list[tuple[str, str]]:
    """Returns the view and the path of each usable photo.

    One that came as bytes is written into `photo_folder`. Without a folder, the records have it.
    """
    rejected = {rejection.path for rejection in prediction.rejections}
    files = []
    for photo in prediction.as_given.photos:
        if photo.name in rejected:
            continue
        if isinstance(photo.content, str):
            files.append((photo.sub_bag, photo.content))
        elif photo_folder:
            # Named by its content, it replaces no photo of an earlier page.
            path = storage.join(photo_folder, photo_hash(photo.content))
            storage.write_bytes(path, photo.content)
            files.append((photo.sub_bag, storage.resolve(path)))
    return files


def _case_columns(card: ModelCard) -> list[str]:
    """Names the records' input columns, used by the model or not, and their column of dates."""
    names = [*(column.name for column in card.columns), *card.ignored_columns]
    dates = card.dates.name if card.dates else ""
    if dates and column_key(dates) not in map(column_key, names):
        names.append(dates)
    return names


def _case_cells(case: Bag, card: ModelCard, today: str) -> list[str]:
    cells = {column_key(name): cell for name, cell in {**case.metadata, **case.columns}.items()}
    inputs = {column_key(column.name) for column in card.columns}
    if (dates := column_key(card.dates.name if card.dates else "")) and dates not in inputs:
        cells[dates] = case.date or cells.get(dates, today)
    return [cells.get(column_key(name), "") for name in _case_columns(card)]


def _answer_columns(target: TargetSpec) -> list[str]:
    names = [reviews.ANSWER, reviews.PROMISED]
    if target.name:
        names.append(reviews.IN_DOUBT)
    if target.amount_name:
        names.append(reviews.MODEL_VALUE)
    return names


def _answer_cells(target: TargetSpec, row: Row, promised: float | None) -> dict[str, str]:
    doubted = row.get("review_targets", "").split(SEPARATOR)
    cells = {
        reviews.PROMISED: str(promised or ""),
        reviews.IN_DOUBT: _written(target.name in doubted),
    }
    if has_answer(row):
        answer = without_prefix(row, target)
        cells[reviews.ANSWER] = task_of(target).as_answered(answer)
        cells[reviews.MODEL_VALUE] = str(answer.get("value", ""))
    return cells


def _written(is_true: bool) -> str:
    return "true" if is_true else "false"
