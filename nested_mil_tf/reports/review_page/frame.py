"""The HTML before and after a review page's cases: its style, its elements and its script."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any

from nested_mil_tf.tasks import TASKS

# They are one script, in this order. Each says what it is for.
_SCRIPT_FILES = (
    "elements.js",
    "answering.js",
    "keyboard.js",
    "drawing.js",
    "viewer.js",
    "file_desk.js",
    "queue_desk.js",
    "overviews.js",
    "start.js",
)


def page_start() -> str:
    """Returns the page up to where its cases go."""
    # The page's Content-Security-Policy lets only the script with this digest run.
    digest = base64.b64encode(hashlib.sha256(_script().encode()).digest()).decode()
    style = _read_asset("pages/look.css") + _read_asset("review_page/page.css")
    start = _read_asset("review_page/page.html")
    return start.replace("SCRIPT_DIGEST", digest).replace("/* STYLE */", style)


def page_end() -> str:
    return f"<script>{_script()}</script>\n</body>\n</html>\n"


def target_for_script(name: str, task: str, classes: Sequence[str]) -> dict[str, Any]:
    """Returns what the script must know to take a target's answer."""
    return {"name": name, "entry": TASKS[task].entry, "classes": classes}


@cache
def _script() -> str:
    parts = [_read_asset(f"review_page/{name}") for name in _SCRIPT_FILES]
    return "\n".join(['"use strict";', *parts])


def _read_asset(path: str) -> str:
    """Returns the text of a file that is installed with the package, by its path under reports/."""
    return resources.files("nested_mil_tf.reports").joinpath(path).read_text(encoding="utf-8")
