"""The LiteRT forms of the scoring graph that a run keeps. Imports no TensorFlow.

They are a cache: each is converted when a command first needs it, and any may be deleted.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from nested_mil_tf.config import Precision
from nested_mil_tf.inference.scorers import Detail, LiteRTScorer, litert_file
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.errors import InputError

if TYPE_CHECKING:
    from nested_mil_tf.inference.model import Model

_FOLDER = "scoring"
# Anything else in that folder is the user's.
_VERSION_NAME = re.compile(r"model-[0-9a-f]{12}-[0-9a-f]{12}")


class KeptGraphs:
    """The graphs of one model with one review policy, as this version of the code builds them.

    They lie in scoring/MODEL-CODE/VARIANT: the model's id, a digest of this package's source, and
    one of the calibrations and the precision. So a graph that is out of date is never opened.
    """

    def __init__(self, run: RunFolder, model: "Model", precision: Precision | None) -> None:
        """Works out the folder of the graphs for this `precision`, without creating it."""
        self._run_path = storage.resolve(run.path)
        self._all_versions = storage.join(self._run_path, _FOLDER)
        self._version = f"{model.id}-{_code_version()}"
        # The calibrations hold the review policy, which a command's options may have changed.
        calibrations = [
            (target.calibration, target.untagged_calibration) for target in model.targets
        ]
        variant = json.dumps([storage.to_json(calibrations), precision])
        self._folder = storage.join(self._all_versions, self._version, _digest([variant.encode()]))

    def open(self, detail: Detail) -> LiteRTScorer | None:
        """Returns a scorer, or None if its graph is not kept, or is damaged.

        There is a graph for each `detail`: for plain answers, and for answers with their evidence.
        """
        try:
            output_names = storage.read_json(self._names_file(detail))
            scorer = LiteRTScorer(self._folder, {detail.value: output_names})
            scorer.open(detail)
        except InputError:
            return None
        return scorer

    def can_keep(self) -> bool:
        """Whether the run's folder is still there, and may be written to."""
        try:
            storage.check_writable(self._names_file(Detail.ANSWER))
        except (InputError, OSError):
            return False
        return storage.is_folder(self._run_path)

    def keep(self, detail: Detail, content: bytes, output_names: Sequence[str]) -> None:
        """Writes a graph, and removes those of other models and code. A failure only costs time."""
        with suppress(InputError, OSError):
            storage.write_bytes(litert_file(self._folder, detail), content)
            storage.write_json(self._names_file(detail), list(output_names))
            for version in storage.names_in(self._all_versions):
                if version != self._version and _VERSION_NAME.fullmatch(version):
                    storage.remove(storage.join(self._all_versions, version))

    def _names_file(self, detail: Detail) -> str:
        """Returns the file that names the graph's outputs. It is written after the graph."""
        return storage.join(self._folder, f"{detail.value}.json")


@cache
def _code_version() -> str:
    """Returns a digest of this package's source.

    Tasks, networks, calibrations and checks all add to the graph, so a version number that had to
    be raised by hand would sooner or later be forgotten.
    """
    package = Path(str(resources.files("nested_mil_tf")))
    return _digest(path.read_bytes() for path in sorted(package.rglob("*.py")))


def _digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]
