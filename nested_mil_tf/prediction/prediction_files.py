"""Names the files that `predict` writes, and lets it replace only its earlier ones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from nested_mil_tf.prediction.added_columns import added_columns, is_table_of_predictions
from nested_mil_tf.prediction.evidence_table import EVIDENCE_HEADER, is_picture_name
from tf_records import storage
from tf_records.errors import InputError, listing
from tf_records.sources.left_out import LEFT_OUT_HEADER, REJECTIONS_HEADER
from tf_records.tables.write import first_row, has_header

# CSV under one of these names would mislead whatever opens it.
_OTHER_FORMATS = (".tsv", ".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".json", ".jsonl", ".gz")


@dataclass(frozen=True)
class PredictionFiles:
    """The paths of the table of predictions, and of the files beside it."""

    out: str
    """The table of predictions."""
    explain: bool
    """Whether the evidence and its pictures are to be written."""

    @property
    def evidence(self) -> str:
        return self._table_beside("evidence")

    @property
    def rejections(self) -> str:
        return self._table_beside("rejections")

    @property
    def left_out(self) -> str:
        return self._table_beside("left_out")

    @property
    def pictures(self) -> str:
        """Returns the folder for the pictures of the evidence's regions."""
        stem, _ = os.path.splitext(self.out)
        return f"{stem}.regions"

    def check(self) -> None:
        """Raises an InputError unless each file that may be written is new, or is `predict`'s."""
        _check_names_a_table(self.out)
        storage.check_writable(self.out)
        _check_holds_only_predictions(self.out)
        _check_is_absent_or_has_header(self.rejections, REJECTIONS_HEADER)
        _check_is_absent_or_has_header(self.left_out, LEFT_OUT_HEADER)
        if self.explain:
            _check_is_absent_or_has_header(self.evidence, EVIDENCE_HEADER)
            if not _holds_only_pictures(self.pictures):
                raise _foreign_file_error(self.pictures)

    def remove_earlier_evidence(self) -> None:
        """Removes an earlier call's evidence, which would seem to explain the new answers.

        Without `explain`, `check` has not looked at these files, and they may be the user's.
        """
        if not self.explain and not has_header(self.evidence, EVIDENCE_HEADER):
            return
        storage.remove(self.evidence)
        if storage.is_folder(self.pictures) and _holds_only_pictures(self.pictures):
            storage.remove(self.pictures)

    def _table_beside(self, name: str) -> str:
        """Returns a path such as predictions.NAME.csv. Beside a workbook it is a workbook too."""
        stem, suffix = os.path.splitext(self.out)
        if suffix.lower() != ".xlsx":
            suffix = ".csv"
        return f"{stem}.{name}{suffix}"


def _check_names_a_table(out: str) -> None:
    """Raises an InputError if `out` names a folder, or a format other than CSV and xlsx."""
    if not os.path.basename(out) or storage.is_folder(out):
        raise InputError(
            f"--out={out} does not name a file. Give a name such as "
            f"{storage.join(out, 'predictions.csv')}."
        )
    if out.lower().endswith(_OTHER_FORMATS):
        raise InputError(
            f"--out={out} names a format that `predict` does not write. Give a name that "
            "ends in .csv, or in .xlsx for Excel."
        )


def _check_holds_only_predictions(path: str) -> None:
    """Raises an InputError unless the file is absent, empty, or an earlier table of predictions.

    That may be from any model and any release, but must have no column that a user added.
    """
    if not storage.exists(path):
        return
    header = first_row(path)
    if not header:
        return
    if not is_table_of_predictions(header):
        raise _foreign_file_error(path)
    if added := added_columns(path, header):
        raise InputError(
            f"{path} has columns that `predict` did not write, so it is left alone: "
            f"{listing(added)}. Move it, or give another --out."
        )


def _check_is_absent_or_has_header(path: str, header: Sequence[str]) -> None:
    if storage.exists(path) and not has_header(path, header):
        raise _foreign_file_error(path)


def _holds_only_pictures(folder: str) -> bool:
    """Whether every file in the folder is named as `predict` names its pictures of regions."""
    return all(is_picture_name(name) for name in storage.names_in(folder))


def _foreign_file_error(path: str) -> InputError:
    """Returns the refusal to write over a file or folder that may be the user's."""
    return InputError(
        f"{path} exists and `predict` did not write it, or not all of it, so it is left alone. "
        "Move it, or give another --out."
    )
