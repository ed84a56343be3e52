"""Writing the page: each case as it comes, so that memory holds one at a time."""

import base64
import hashlib
import json
import logging
import os
from contextlib import ExitStack
from importlib import resources
from typing import Any, Self

from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.rows import Prediction, Urgency, lot, ranks
from nested_mil_tf.reports.review_page.cards import card
from nested_mil_tf.reports.review_page.saved_table import saved_header, saved_rows
from tf_records import storage
from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.storage.earlier_outputs import check_is_own
from tf_records.writing.shards import photo_hash

_log = logging.getLogger(__name__)
_SIGN = b'<meta name="generator" content="nested-mil review">'


def check_page(path: str, predictions: str) -> None:
    if not path.lower().endswith((".html", ".htm")) or path == predictions:
        raise InputError(f"--page={path} would be a web page. Give it a name that ends in .html.")
    check_is_own(path, _SIGN)


class ReviewPage:
    """The file appears only if the block ends well."""

    def __init__(self, path: str, served: Served, source: Source, is_explained: bool) -> None:
        self._path, self._served, self._source = path, served, source.name
        self._photo_folder = "" if source.is_prepared else f"{os.path.splitext(path)[0]}.photos"
        self._is_explained = is_explained
        self._header = saved_header(served.card)
        self._cases: list[dict[str, Any]] = []
        self._places: list[tuple[bool, float, Urgency]] = []
        self._targets = [
            {"name": own.name, "entry": task_of(own).entry, "classes": own.classes}
            for own in served.card.targets
        ]
        self._script = _asset("page.js")

    def __enter__(self) -> Self:
        digest = base64.b64encode(hashlib.sha256(self._script.encode()).digest()).decode()
        start = _asset("page.html").replace("SCRIPT_DIGEST", digest)
        style = resources.files("nested_mil_tf.reports").joinpath("look.css").read_text() + _asset(
            "page.css"
        )
        with ExitStack() as opened:
            self._file = opened.enter_context(storage.new_file(self._path))
            self._file.write(start.replace("/* STYLE */", style).encode())
            self._closing = opened.pop_all()
        return self

    def add(self, prediction: Prediction) -> None:
        if not self._is_explained:
            ((_, answer),) = answers(self._served, [prediction.bag], Detail.REGIONS)
            prediction = prediction._replace(answer=answer)
        model_card, row = self._served.card, prediction.row
        self._write(f"case-{len(self._cases)}", card(prediction, model_card))
        rows = saved_rows(prediction, model_card, self._photo_folder)
        # The same case finds its decision again, on any page of the same model.
        # Other photos or cells under the same names are another case.
        bag = prediction.bag
        photos = [photo_hash(it.content) for it in bag.photos if isinstance(it.content, bytes)]
        vectors = [photo_hash(part.values.tobytes()) for part in bag.vectors]
        identity: list[object] = [bag.id, photos, vectors, bag.columns, bool(row["spot_check"])]
        identity += [model_card.model_id, self._header, self._targets]
        self._cases.append(
            {
                "id": prediction.bag.id,
                "card": len(self._cases),
                "key": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20],
                "rows": rows,
            }
        )
        self._places.append((row["spot_check"], lot(prediction.bag), prediction.urgency))

    def _in_order(self) -> list[dict[str, Any]]:
        """By rank. Spot checks lie at random among the others, so that a team which stops early
        has still done a fair sample of them."""
        ranked = ranks([(not is_spot, *urgency) for is_spot, _, urgency in self._places])
        lots = [own for is_spot, own, _ in self._places if is_spot]
        count = len(ranked) - len(lots)
        places = [
            count * own / max(lots) if is_spot else rank
            for (is_spot, own, _), rank in zip(self._places, ranked, strict=True)
        ]
        return [self._cases[at] for at in sorted(range(len(places)), key=places.__getitem__)]

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        if error is not None:
            self._closing.__exit__(kind, error, trace)
            return
        whole = {"source": self._source, "header": self._header}
        with self._closing:
            self._write("review", whole | {"targets": self._targets, "cases": self._in_order()})
            self._file.write(f"<script>{self._script}</script>\n</body>\n</html>\n".encode())
        _log.info("Wrote %s: %d cases to review.", self._path, len(self._cases))
        if self._photo_folder and storage.exists(self._photo_folder):
            _log.info("Keep %s until the reviews are appended.", self._photo_folder)

    def _write(self, name: str, value: object) -> None:
        # With no "<" in it, no user's text can end the element.
        text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
        self._file.write(f'<script type="application/json" id="{name}">{text}</script>\n'.encode())


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
