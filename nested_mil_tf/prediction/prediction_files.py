"""The files that `predict` writes, and telling its own earlier ones from the user's."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from nested_mil_tf.kinds.answers import ANSWER_KINDS
from nested_mil_tf.model.interface import Target
from tf_records import storage
from tf_records.errors import InputError
from tf_records.left_out import LEFT_OUT_HEADER
from tf_records.spreadsheet import REJECTIONS_HEADER, first_row, has_header

EVIDENCE_HEADER = (
    *("bag_id", "label", "kind", "sub_bag", "instance", "effect"),
    *("top", "left", "bottom", "right", "picture"),
)
_PICTURE_NAME = re.compile(r"\d{6,}_[\w-]*_\d+\.jpg")
_OTHER_FORMATS = (".tsv", ".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".json", ".jsonl", ".gz")


def first_columns(targets: Sequence[Target]) -> list[str]:
    answers = (own.prefix + name for own in targets for name in own.kind.answer_columns)
    return ["bag_id", *answers, "review"]


@dataclass(frozen=True)
class PredictionFiles:
    """The tables beside a workbook are workbooks too."""

    out: str
    explain: bool

    def _beside(self, name: str) -> str:
        stem, suffix = os.path.splitext(self.out)
        return f"{stem}.{name}{suffix if suffix.lower() == '.xlsx' else '.csv'}"

    @property
    def evidence(self) -> str:
        return self._beside("evidence")

    @property
    def rejections(self) -> str:
        return self._beside("rejections")

    @property
    def left_out(self) -> str:
        return self._beside("left_out")

    @property
    def pictures(self) -> str:
        return f"{os.path.splitext(self.out)[0]}.regions"

    def check(self) -> None:
        """Before any work: that each file that may be written is new, or one of `predict`'s."""
        if not os.path.basename(self.out) or storage.is_folder(self.out):
            raise InputError(
                f"--out={self.out} does not name a file. Give a name such as "
                f"{storage.join(self.out, 'predictions.csv')}."
            )
        if self.out.lower().endswith(_OTHER_FORMATS):
            raise InputError(
                f"--out={self.out} names a format that `predict` does not write. Give a name that "
                "ends in .csv, or in .xlsx for Excel."
            )
        storage.check_writable(self.out)
        if not _are_predictions(first_row(self.out) if storage.exists(self.out) else []):
            raise _left_alone(self.out)
        _check_is_ours(self.rejections, REJECTIONS_HEADER)
        _check_is_ours(self.left_out, LEFT_OUT_HEADER)
        if self.explain:
            _check_is_ours(self.evidence, EVIDENCE_HEADER)
            if not all(map(_PICTURE_NAME.fullmatch, storage.names_in(self.pictures))):
                raise _left_alone(self.pictures)

    def remove_earlier_evidence(self) -> None:
        """It would seem to explain the new answers."""
        if self.explain or has_header(self.evidence, EVIDENCE_HEADER):
            storage.remove(self.evidence)
            names = storage.names_in(self.pictures) if storage.is_folder(self.pictures) else None
            if names is not None and all(map(_PICTURE_NAME.fullmatch, names)):
                storage.remove(self.pictures)


def _are_predictions(header: Sequence[str]) -> bool:
    """Of any targets, by any release. An empty file will do too."""
    answers = {name for kind in ANSWER_KINDS.values() for name in kind.answer_columns}
    own = list(takewhile(lambda name: name.rpartition(".")[2] in answers, header[1:]))
    return not header or (
        len(own) > 1 and list(header[: len(own) + 2]) == ["bag_id", *own, "review"]
    )


def _check_is_ours(path: str, header: Sequence[str]) -> None:
    if storage.exists(path) and not has_header(path, header):
        raise _left_alone(path)


def _left_alone(path: str) -> InputError:
    return InputError(
        f"{path} exists and `predict` did not write it, so it is left alone. Move it, or give "
        "another --out."
    )
