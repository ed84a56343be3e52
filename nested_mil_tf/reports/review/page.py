"""Writing the page: each case as it comes, so that memory holds one at a time."""

import base64
import hashlib
import json
import logging
from contextlib import ExitStack
from importlib import resources
from typing import Any, Self

from nested_mil_tf.checks.photo_index import PhotoIndex
from nested_mil_tf.prediction.answers import Served, answers
from nested_mil_tf.prediction.rows import Prediction
from nested_mil_tf.reports.review.cards import card
from tf_records import storage
from tf_records.bag import Bag
from tf_records.errors import InputError
from tf_records.formulas import as_text
from tf_records.own_files import check_is_own

_log = logging.getLogger(__name__)
_SIGN = b'<meta name="generator" content="nested-mil review">'


def check_page(path: str, predictions: str) -> None:
    if not path.lower().endswith((".html", ".htm")) or path == predictions:
        raise InputError(f"--page={path} would be a web page. Give it a name that ends in .html.")
    check_is_own(path, _SIGN)


class ReviewPage:
    """The file appears only if the block ends well."""

    def __init__(self, path: str, served: Served, source: str, is_explained: bool) -> None:
        self._path, self._served, self._source = path, served, source
        self._is_explained = is_explained
        self._cases: list[dict[str, Any]] = []
        self._script = _asset("page.js")

    def __enter__(self) -> Self:
        digest = base64.b64encode(hashlib.sha256(self._script.encode()).digest()).decode()
        start = _asset("page.html").replace("SCRIPT_DIGEST", digest)
        with ExitStack() as opened:
            self._file = opened.enter_context(storage.new_file(self._path))
            self._file.write(start.replace("/* STYLE */", _asset("page.css")).encode())
            self._closing = opened.pop_all()
        return self

    def add(self, as_given: Bag, prediction: Prediction, earlier: PhotoIndex) -> None:
        if not self._is_explained:
            ((_, answer),) = answers(self._served, [prediction.bag], explain=True)
            prediction = prediction._replace(answer=answer)
        interface = self._served.interface
        self._write(f"case-{len(self._cases)}", card(prediction, interface, earlier))
        self._cases.append(
            {
                "id": as_given.id,
                "answer": prediction.row[interface.answers.answer_columns[0]],
                "rows": self._manifest_rows(as_given, prediction),
            }
        )

    def _manifest_rows(self, bag: Bag, prediction: Prediction) -> list[list[str]]:
        """Of the saved table, without the target. Paths are absolute, so it can be anywhere."""
        cells = [bag.columns.get(column.name, "") for column in self._served.interface.columns]
        cells.append(bag.group or "")
        rejected = {own.path for own in prediction.rejections}
        photos = [
            [photo.sub_bag, photo.content]
            for photo in bag.photos
            if isinstance(photo.content, str) and photo.name not in rejected
        ]
        return [list(map(as_text, [bag.id, *own, *cells])) for own in photos or [["", ""]]]

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        if error is not None:
            self._closing.__exit__(kind, error, trace)
            return
        interface = self._served.interface
        columns = [column.name for column in interface.columns]
        header = ["bag_id", "sub_bag", "path", *columns, "group", interface.value_name or "label"]
        # The same cases and answers find the decisions that the browser has kept.
        key = hashlib.sha256(json.dumps(self._cases).encode()).hexdigest()[:16]
        whole = {"source": self._source, "key": key, "header": list(map(as_text, header))}
        with self._closing:
            described = {"entry": interface.answers.entry, "classes": interface.classes}
            self._write("review", whole | described | {"cases": self._cases})
            self._file.write(f"<script>{self._script}</script>\n</body>\n</html>\n".encode())
        _log.info("Wrote %s: %d cases to review.", self._path, len(self._cases))

    def _write(self, name: str, value: object) -> None:
        # With no "<" in it, no user's text can end the element.
        text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
        self._file.write(f'<script type="application/json" id="{name}">{text}</script>\n'.encode())


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
