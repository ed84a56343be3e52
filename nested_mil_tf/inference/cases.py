"""Cases as a model takes them: new ones, stored ones and a made-up one. Imports no TensorFlow."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from nested_mil_tf.encoders.inputs import describe_instances, input_for
from nested_mil_tf.inference.model_card import ModelCard
from tf_records.bag import ONLY_SUB_BAG, UNTAGGED_SUB_BAG, Bag, Photo
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.tables.table import column_key


def check_fits(bag: Bag, card: ModelCard) -> None:
    """Refuses a case with instances of a kind, or a view, that the model was not trained on."""
    expected = input_for(card).described()
    if unexpected := describe_instances(bag) - {expected}:
        raise InputError(
            f"Case {bag.id!r} has {unexpected.pop()}, and this model takes {expected}. "
            "Give data like its training data."
        )
    for photo in bag.photos:
        _check_view(photo.sub_bag, photo.origin, card)
    for vectors in bag.vectors:
        _check_view(vectors.sub_bag, f"Case {bag.id!r}", card)


def knows_view(card: ModelCard, sub_bag: str) -> bool:
    """Whether the model can take an instance that a source lists under this name."""
    if not card.reads_sub_bags:
        return True
    view = served_view(sub_bag, card)
    return view in card.sub_bags or (view == UNTAGGED_SUB_BAG and card.tags_photos)


def served_view(sub_bag: str, card: ModelCard) -> str:
    """Returns the name to give the model for a source's view.

    A source that names no views calls them all ONLY_SUB_BAG, which means that they are untagged.
    """
    if sub_bag == ONLY_SUB_BAG and sub_bag not in card.sub_bags:
        return UNTAGGED_SUB_BAG
    return sub_bag


def cells_of(bags: Sequence[Bag], card: ModelCard) -> np.ndarray:
    """Returns strings [cases, columns] in the model's order of columns, with "" for a blank."""
    names = [column.name for column in card.columns]
    return np.array([[bag.columns.get(name, "") for name in names] for bag in bags], object)


def read_stored_case(records: Records, bag: int, card: ModelCard) -> Bag:
    """Reads a case of the records, and keeps only what the model can take.

    Instances in views that the model lacks are dropped, and so are columns that it does not read.
    The other columns get the model's spelling of their names.
    """
    cells_by_key = {column_key(name): cell for name, cell in records.entries[bag].columns.items()}
    cells = {}
    for column in card.columns:
        if column_key(column.name) in cells_by_key:
            cells[column.name] = cells_by_key[column_key(column.name)]
    stored = records.read(bag)
    case = replace(
        stored,
        photos=tuple(photo for photo in stored.photos if knows_view(card, photo.sub_bag)),
        vectors=tuple(vectors for vectors in stored.vectors if knows_view(card, vectors.sub_bag)),
        columns=cells,
    )
    check_fits(case, card)
    return case


def sample_bag(card: ModelCard) -> Bag:
    """Returns a case to warm a model up with. It has a photo in every view, so every tower runs."""
    photos = tuple(Photo(view, sample_photo(), "", "") for view in card.sub_bags)
    return Bag("", photos=photos)


def sample_photo() -> bytes:
    """Returns a made-up JPEG file."""
    file = io.BytesIO()
    Image.radial_gradient("L").convert("RGB").save(file, "JPEG")
    return file.getvalue()


def _check_view(sub_bag: str, origin: str, card: ModelCard) -> None:
    """Refuses a view that the model can't take. `origin` says where the source names it."""
    if knows_view(card, sub_bag):
        return
    view = served_view(sub_bag, card)
    problem = "no view is named" if view == UNTAGGED_SUB_BAG else f"view {view!r} is unknown"
    raise InputError(
        f"{origin}: {problem}, and this model was trained on {', '.join(card.sub_bags)}. "
        "Put one of those in the sub_bag column, remove the row, or train with this view."
    )
