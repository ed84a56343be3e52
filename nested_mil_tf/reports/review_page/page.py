"""Writes the review page a case at a time, so that memory holds only one case's photos."""

import base64
import hashlib
import json
import logging
import os
from contextlib import ExitStack
from importlib import resources
from typing import Any, NamedTuple, Self

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.prediction.rows import Prediction, Urgency, lot, ranks
from nested_mil_tf.reports.review_page.cards import case_card
from nested_mil_tf.reports.review_page.saved_table import saved_header, saved_rows
from tf_records import storage
from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.tables.earlier_outputs import check_may_overwrite
from tf_records.writing.shards import photo_hash

_log = logging.getLogger(__name__)

# A file is replaced only if it contains this, which shows that it is an earlier review page.
_GENERATOR_TAG = b'<meta name="generator" content="nested-mil review">'
_KEY_LENGTH = 20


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
            {"name": target.name, "entry": task_of(target).entry, "classes": target.classes}
            for target in card.targets
        ]
        self._script = _read_asset("review_page/page.js")
        self._cases: list[_ListedCase] = []

    def __enter__(self) -> Self:
        """Opens the file and writes the start of the page. The file stays open until `__exit__`."""
        # The page's Content-Security-Policy lets only the script with this digest run.
        digest = base64.b64encode(hashlib.sha256(self._script.encode()).digest()).decode()
        style = _read_asset("pages/look.css") + _read_asset("review_page/page.css")
        start = _read_asset("review_page/page.html")
        start = start.replace("SCRIPT_DIGEST", digest).replace("/* STYLE */", style)
        with ExitStack() as opened:
            self._file = opened.enter_context(storage.new_file(self._path))
            self._file.write(start.encode())
            self._open_file = opened.pop_all()
        return self

    def add(self, prediction: Prediction) -> None:
        """Writes the card of a case that has been explained."""
        card_number = len(self._cases)
        self._write_json(f"case-{card_number}", case_card(prediction, self._card))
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
            self._file.write(f"<script>{self._script}</script>\n</body>\n</html>\n".encode())
        _log.info("Wrote %s: %d cases to review.", self._path, len(self._cases))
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
            [photo_hash(photo.content) for photo in bag.photos if isinstance(photo.content, bytes)],
            [photo_hash(view.values.tobytes()) for view in bag.vectors],
            bag.columns,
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


def _read_asset(path: str) -> str:
    """Returns the text of a file that is installed with the package, by its path under reports/."""
    return resources.files("nested_mil_tf.reports").joinpath(path).read_text(encoding="utf-8")
