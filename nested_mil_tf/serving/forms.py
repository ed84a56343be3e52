"""Reads a request's form as a case, through the readers that `predict` uses.

A file is a photo, in a field that is named for its view. A text is the case's id, or one of the
model's columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nested_mil_tf.inference.cases import check_fits
from nested_mil_tf.inference.model_card import ModelCard
from tf_records.bag import UNTAGGED_SUB_BAG, Bag, LeftOut
from tf_records.errors import InputError, listing
from tf_records.photos.prepared_bags import PreparedBag, check_size, prepare_bag
from tf_records.sources import read_source
from tf_records.sources.names import sub_bag_name
from tf_records.tables.memory_table import MemoryTable, Upload
from tf_records.tables.table import column_key

_ID_FIELD = "bag_id"
_UNTAGGED_FIELD = "photo"
# What messages call the form, where they would name a source's file.
_SOURCE_NAME = "the request"
# A manifest needs an id, and a request need not have one.
_PLACEHOLDER_ID = "case"


class TextField(NamedTuple):
    """A field of a form that holds text."""

    name: str
    text: str


class PhotoField(NamedTuple):
    """A field of a form that holds a file."""

    name: str
    upload: Upload


class Form(NamedTuple):
    """A request's fields, in the order in which they came. A name may come more than once."""

    texts: list[TextField]
    photos: list[PhotoField]


class FormCase(NamedTuple):
    """A case that is ready for the model, and the parts of its form that were not used."""

    prepared: PreparedBag
    as_given: Bag
    left_out: Sequence[LeftOut]


def read_form(form: Form, card: ModelCard) -> FormCase:
    """Returns the form's case, or raises an InputError if it does not fit the model.

    Only uploaded bytes become photos, so no path or address in a request is ever opened.
    """
    texts, unknown_names = _match_texts(form.texts, card)
    _refuse_misspelt_columns(texts, unknown_names, card)
    cells = [texts.get(column_key(column.name), "") for column in card.columns]
    if not form.photos and not any(cell.strip() for cell in cells):
        raise InputError(
            f"The request has no photo. Send each as a file, in a field named for its view or "
            f"`{_UNTAGGED_FIELD}`."
        )

    source = read_source(_as_manifest(form.photos, cells, card), schema=card)
    (bag,) = source.bags
    bag = replace(bag, id=texts.get(column_key(_ID_FIELD), ""))
    check_size(bag)
    check_fits(bag, card)

    reason = "the model has no such column"
    unknown_fields = [LeftOut("field", name, _SOURCE_NAME, reason) for name in unknown_names]
    return FormCase(prepare_bag(bag, card.stored_size), bag, [*unknown_fields, *source.left_out])


def openapi_request_body(card: ModelCard) -> dict[str, Any]:
    """Returns the OpenAPI description of the form that this model takes, which /docs shows."""
    files = {"type": "array", "items": {"type": "string", "format": "binary"}}
    fields: dict[str, Any] = {
        _ID_FIELD: {"type": "string", "description": "Given back as it is."},
        _UNTAGGED_FIELD: files | {"description": "Photos without a view."},
    }
    if card.reads_sub_bags:
        fields |= {view: files for view in card.sub_bags if view != UNTAGGED_SUB_BAG}
    for column in card.columns:
        fields[column.name] = {"type": "string", "description": column.kind}
    schema = {"type": "object", "properties": fields}
    return {"content": {"multipart/form-data": {"schema": schema}}}


def _match_texts(fields: Sequence[TextField], card: ModelCard) -> tuple[dict[str, str], list[str]]:
    """Returns the id and the model's columns by `column_key`, and the other filled fields' names.

    Raises an InputError for a field with two different texts, and for text where a photo belongs.
    """
    known_keys = {column_key(_ID_FIELD), *(column_key(column.name) for column in card.columns)}
    photo_field_names = {_UNTAGGED_FIELD, *card.sub_bags}
    texts: dict[str, str] = {}
    unknown_names = []
    for name, text in fields:
        key = column_key(name)
        if key in known_keys:
            if key in texts and texts[key] != text:
                raise InputError(f"The field {name!r} is given twice. Send one case a request.")
            texts[key] = text
        elif text and sub_bag_name(name) in photo_field_names:
            raise InputError(
                f"The field {name!r} holds text. Send the photo's own bytes, as a file: the server "
                "opens no path or address."
            )
        elif text:
            unknown_names.append(name)
    return texts, unknown_names


def _refuse_misspelt_columns(
    texts: Mapping[str, str], unknown_names: Sequence[str], card: ModelCard
) -> None:
    """Raises an InputError if the form both has an unknown field and lacks a column.

    Either alone is allowed. Together they suggest a misspelling, which would pass for a blank.
    """
    lacking = [column.name for column in card.columns if column_key(column.name) not in texts]
    if unknown_names and lacking:
        raise InputError(
            f"The request has the unknown fields {listing(unknown_names)}, and lacks the columns "
            f"{listing(lacking)}. Correct the names, or send a blank for each that is lacking."
        )


def _as_manifest(
    photos: Sequence[PhotoField], cells: Sequence[str], card: ModelCard
) -> MemoryTable:
    """Returns a table of one case, with a row for each photo, or one row if it has none.

    `cells` has the case's text for each of the model's columns.
    """
    header = ["bag_id", "sub_bag", "path", *(column.name for column in card.columns)]
    rows = [[_PLACEHOLDER_ID, _view_of(photo, card), photo.upload, *cells] for photo in photos]
    if not rows:
        rows = [[_PLACEHOLDER_ID, "", "", *cells]]
    return MemoryTable(_SOURCE_NAME, header, rows)


def _view_of(photo: PhotoField, card: ModelCard) -> str:
    """Returns the view that the field names. `photo` names none, unless a view is called so."""
    view = sub_bag_name(photo.name)
    if view == _UNTAGGED_FIELD and view not in card.sub_bags:
        return UNTAGGED_SUB_BAG
    return view
