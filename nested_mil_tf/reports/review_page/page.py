"""Writes the review page a case at a time, so that memory holds only one case's photos."""

import base64
import hashlib
import io
import json
import logging
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from PIL import Image

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.prediction.rows import Prediction, Urgency, content_digest, lot, ranks
from nested_mil_tf.reports.review_page.cards import PHOTO_SIDE, case_card
from nested_mil_tf.reports.review_page.frame import page_end, page_start, target_for_script
from nested_mil_tf.reports.review_page.large_photos import large_photos, longest_side
from nested_mil_tf.reports.review_page.saved_table import saved_header, saved_rows
from nested_mil_tf.review.reuse.sought import photo_bytes
from tf_records import storage
from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.limits import MEGABYTE
from tf_records.tables.earlier_outputs import check_may_overwrite
from tf_records.writing.shards import photo_hash

_log = logging.getLogger(__name__)

# A file is replaced only if it contains this, which shows that it is an earlier review page.
_GENERATOR_TAG = b'<meta name="generator" content="nested-mil review">'
_KEY_LENGTH = 20
_MOST_EMBEDDED_BYTES = 20 * MEGABYTE
_PICTURE_NAME = re.compile(r"[0-9a-f]{24}\.(jpeg|png|webp)")


class _ListedCase(NamedTuple):
    """Holds what is kept of a case once its card is written."""

    for_script: dict[str, Any]
    """Its id, its card's number, its key in the browser's storage, and its rows of the table."""
    is_spot_check: bool
    lot: float
    """The case's fixed random number from 0 to 1. The lowest are drawn as spot checks."""
    urgency: Urgency


def check_page(path: str, predictions: str) -> None:
    """Refuses a --page that is no .html, is the `predictions` file, or is someone else's file."""
    if not path.lower().endswith((".html", ".htm")) or path == predictions:
        raise InputError(f"--page={path} would be a web page. Give it a name that ends in .html.")
    check_may_overwrite(path, _GENERATOR_TAG)


class ReviewPage:
    """Writes the page in a `with` block. The file appears only if the block ends well."""

    def __init__(self, path: str, card: ModelCard, source: Source) -> None:
        self._path = path
        self._card = card
        self._source_name = source.name
        # Photos that have no file of their own are kept beside the page, unless records hold them.
        self._photo_folder = "" if source.is_prepared else f"{os.path.splitext(path)[0]}.photos"
        self._header = saved_header(card)
        self._targets = [
            target_for_script(target.name, target.task, target.classes) for target in card.targets
        ]
        self._picture_folder = f"{os.path.splitext(path)[0]}.pictures"
        self._picture_names: set[str] = set()
        self._embedded_bytes = 0
        self._cases: list[_ListedCase] = []

    def __enter__(self) -> Self:
        """Opens the file and writes the start of the page. The file stays open until `__exit__`."""
        with ExitStack() as opened:
            self._file = opened.enter_context(storage.new_file(self._path))
            self._file.write(page_start().encode())
            self._open_file = opened.pop_all()
        return self

    def add(self, predictions: Sequence[Prediction]) -> None:
        """Writes the cards of those cases that need a person, which must have been explained."""
        for prediction in predictions:
            if prediction.needs_person:
                self._add_case(prediction)

    def _add_case(self, prediction: Prediction) -> None:
        card_number = len(self._cases)
        card = case_card(prediction, self._card)
        self._put_pictures_beside(card["photos"], prediction)
        self._write_json(f"case-{card_number}", card)
        for_script = {
            "id": prediction.bag.id,
            "card": card_number,
            "key": self._storage_key(prediction),
            "rows": saved_rows(prediction, self._card, self._photo_folder),
        }
        is_spot_check = prediction.row["spot_check"]
        self._cases.append(
            _ListedCase(for_script, is_spot_check, lot(prediction.bag), prediction.urgency)
        )

    def _put_pictures_beside(self, photos: list[dict[str, Any]], prediction: Prediction) -> None:
        """Gives a card's photos the address of their `large` form, which is loaded when opened.

        Once the page is large, the small forms go into that folder too.
        """
        large = large_photos(prediction, self._card.stored_size)
        for photo in photos:
            position = photo["number"] - 1
            content = large[position] or photo_bytes(prediction.bag.photos[position])
            if longest_side(content) > PHOTO_SIDE:
                photo["large"] = self._write_picture(content)
            if self._embedded_bytes > _MOST_EMBEDDED_BYTES:
                _, _, in_base64 = photo["picture"].partition(",")
                photo["picture"] = self._write_picture(base64.b64decode(in_base64))
            self._embedded_bytes += len(photo["picture"])

    def _write_picture(self, content: bytes) -> str:
        """Writes a picture beside the page, and returns its address relative to that."""
        name = f"{photo_hash(content)}.{Image.open(io.BytesIO(content)).format}".lower()
        storage.write_bytes(storage.join(self._picture_folder, name), content)
        self._picture_names.add(name)
        return f"{quote(os.fsencode(os.path.basename(self._picture_folder)))}/{name}"

    def _remove_earlier_pictures(self) -> None:
        """Removes the pictures of the page that this one has replaced."""
        for name in storage.names_in(self._picture_folder):
            if _PICTURE_NAME.fullmatch(name) and name not in self._picture_names:
                storage.remove(storage.join(self._picture_folder, name))

    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None:
        """Ends the page with the list of cases and the script, or after an error discards it."""
        if error is not None:
            self._open_file.__exit__(error_type, error, traceback)
            return
        review = {
            "source": self._source_name,
            "header": self._header,
            "targets": self._targets,
            "cases": [case.for_script for case in _in_review_order(self._cases)],
        }
        with self._open_file:
            self._write_json("review", review)
            self._file.write(page_end().encode())
        self._remove_earlier_pictures()
        _log.info("Wrote %s: %d cases to review.", self._path, len(self._cases))
        if self._picture_names:
            _log.info("It loads pictures from %s, so keep the two together.", self._picture_folder)
        if self._photo_folder and storage.exists(self._photo_folder):
            _log.info("Keep %s until the reviews are appended.", self._photo_folder)

    def _storage_key(self, prediction: Prediction) -> str:
        """Returns the key under which the browser keeps the decision on this case.

        The same case finds its decision again on any page of the same model. Other photos or
        cells under the same names make another case.
        """
        bag = prediction.bag
        identity = [
            bag.id,
            content_digest(bag),
            bool(prediction.row["spot_check"]),
            self._card.model_id,
            self._header,
            self._targets,
        ]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:_KEY_LENGTH]

    def _write_json(self, element_id: str, value: object) -> None:
        """Writes a value as an element of JSON, which the script finds by its id."""
        # With no "<" in it, no user's text can end the element.
        text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
        element = f'<script type="application/json" id="{element_id}">{text}</script>\n'
        self._file.write(element.encode())


def _in_review_order(cases: list[_ListedCase]) -> list[_ListedCase]:
    """Returns the cases with the most urgent first, and the spot checks at random among them.

    A team that stops early has then still done a fair sample of the spot checks.
    """
    # Spot checks rank last, so the other cases have the ranks up to `other_count`.
    case_ranks = ranks([(not case.is_spot_check, *case.urgency) for case in cases])
    spot_check_lots = [case.lot for case in cases if case.is_spot_check]
    other_count = len(cases) - len(spot_check_lots)
    highest_lot = max(spot_check_lots, default=1.0)
    # A spot check's lot is uniformly random, so scaling it to the range of those ranks gives it a
    # random position among them.
    sort_keys = [
        other_count * case.lot / highest_lot if case.is_spot_check else rank
        for case, rank in zip(cases, case_ranks, strict=True)
    ]
    order = sorted(range(len(cases)), key=lambda position: sort_keys[position])
    return [cases[position] for position in order]
