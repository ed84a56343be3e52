"""From a request's form to a case, through the readers that `predict` uses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nested_mil_tf.inference.cases import check_fits
from nested_mil_tf.inference.model_card import ModelCard
from tf_records.bag import UNTAGGED_SUB_BAG, LeftOut
from tf_records.errors import InputError, listing
from tf_records.photos.prepared_bags import PreparedBag, check_size, prepare_bag
from tf_records.sources import read_source
from tf_records.sources.names import sub_bag_name
from tf_records.tables.memory_table import MemoryTable, Upload
from tf_records.tables.table import column_key

_UNTAGGED_FIELD, _ID_FIELD = "photo", "bag_id"
Field = tuple[str, str | Upload]


class FormCase(NamedTuple):
    prepared: PreparedBag
    left_out: Sequence[LeftOut]


def read_form(fields: Sequence[Field], card: ModelCard) -> FormCase:
    """Only uploaded bytes become photos, so no path or address in a request is ever opened."""
    texts, left_out = _texts(fields, card)
    cells = [texts.get(column_key(column.name), "") for column in card.columns]
    photos = [[_view(name, card), own] for name, own in fields if isinstance(own, Upload)]
    if not photos and not any(cell.strip() for cell in cells):
        raise InputError(
            f"The request has no photo. Send each as a file, in a field named for its view or "
            f"`{_UNTAGGED_FIELD}`."
        )
    header = ["bag_id", "sub_bag", "path", *(column.name for column in card.columns)]
    rows = [["case", *photo, *cells] for photo in photos or [["", ""]]]
    source = read_source(MemoryTable("the request", header, rows), schema=card)
    (bag,) = source.bags
    bag = replace(bag, id=texts.get(column_key(_ID_FIELD), ""))
    check_size(bag)
    check_fits(bag, card)
    return FormCase(prepare_bag(bag, card.stored_size), [*left_out, *source.left_out])


def _view(field: str, card: ModelCard) -> str:
    name = sub_bag_name(field)
    return UNTAGGED_SUB_BAG if name == _UNTAGGED_FIELD and name not in card.sub_bags else name


def _texts(fields: Sequence[Field], card: ModelCard) -> tuple[dict[str, str], list[LeftOut]]:
    """The id and the model's columns by key, and the other fields."""
    columns = {column_key(column.name): column.name for column in card.columns}
    texts, others = dict[str, str](), list[str]()
    for name, text in fields:
        if isinstance(text, Upload):
            continue
        if (key := column_key(name)) in (*columns, column_key(_ID_FIELD)):
            if texts.setdefault(key, text) != text:
                raise InputError(f"The field {name!r} is given twice. Send one case a request.")
        elif text and sub_bag_name(name) in (_UNTAGGED_FIELD, *card.sub_bags):
            raise InputError(
                f"The field {name!r} holds text. Send the photo's own bytes, as a file: the server "
                "opens no path or address."
            )
        elif text:
            others.append(name)
    if others and (lacking := [name for key, name in columns.items() if key not in texts]):
        raise InputError(
            f"The request has the unknown fields {listing(others)}, and lacks the columns "
            f"{listing(lacking)}. Correct the names, or send a blank for each that is lacking."
        )
    reason = "the model has no such column"
    return texts, [LeftOut("field", name, "the request", reason) for name in others]


def form_schema(card: ModelCard) -> dict[str, Any]:
    """For OpenAPI."""
    views = [*card.sub_bags] * card.reads_sub_bags
    files = {"type": "array", "items": {"type": "string", "format": "binary"}}
    fields: dict[str, Any] = {_ID_FIELD: {"type": "string", "description": "Given back as it is."}}
    fields[_UNTAGGED_FIELD] = files | {"description": "Photos without a view."}
    fields |= {view: files for view in views if view != UNTAGGED_SUB_BAG}
    fields |= {own.name: {"type": "string", "description": own.kind} for own in card.columns}
    return {
        "content": {"multipart/form-data": {"schema": {"type": "object", "properties": fields}}}
    }
