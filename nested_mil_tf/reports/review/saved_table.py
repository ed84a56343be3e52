"""The manifest that the page saves. Its script adds each case's decisions as the last cells."""

from datetime import date

from nested_mil_tf.model.interface import OK, Interface
from nested_mil_tf.prediction.rows import Prediction
from tf_records.formulas import as_text
from tf_records.reviews import ANSWER, FLAGGED, PREDICTED_ON, PROMISED, SPOT_CHECK
from tf_records.sources.tables.table import column_key


def saved_header(interface: Interface) -> list[str]:
    targets = interface.targets
    header = [
        *("bag_id", "sub_bag", "path", *(column.name for column in interface.columns), "group"),
        *_own_date_column(interface),
        *(SPOT_CHECK, FLAGGED, PREDICTED_ON),
        *(own.prefix + name for own in targets for name in (ANSWER, PROMISED)),
        *(own.name or own.value_name or "label" for own in targets),
    ]
    return list(map(as_text, header))


def saved_rows(prediction: Prediction, interface: Interface) -> list[list[str]]:
    """Paths are absolute, so the table can be anywhere."""
    as_given, row, today = prediction.as_given, prediction.row, date.today().isoformat()
    others = {column_key(name): cell for name, cell in as_given.metadata.items()}
    cells = [as_given.columns.get(column.name, "") for column in interface.columns]
    cells.append(as_given.group or "")
    cells += [
        as_given.date or others.get(column_key(n), today) for n in _own_date_column(interface)
    ]
    # A case that was drawn to be labelled is like any other: it may train, and it makes figures.
    is_ordinary = row["spot_check"] and row.get("label_next")
    cells += [
        "drawn" if is_ordinary else str(row["spot_check"]).lower(),
        str(row["review"]).lower(),
        today,
    ]
    for target in interface.targets:
        answered = target.kind.as_answered(target.own(row)) if row["status"] == OK else ""
        cells += [answered, str(target.promised or "")]
    rejected = {own.path for own in prediction.rejections}
    photos = [
        [photo.sub_bag, photo.content]
        for photo in as_given.photos
        if isinstance(photo.content, str) and photo.name not in rejected
    ]
    return [list(map(as_text, [as_given.id, *own, *cells])) for own in photos or [["", ""]]]


def _own_date_column(interface: Interface) -> list[str]:
    """Unless it is an input too."""
    name, inputs = interface.date_column, {column_key(own.name) for own in interface.columns}
    return [name] if name and column_key(name) not in inputs else []
