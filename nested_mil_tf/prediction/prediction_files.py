"""The files that `predict` writes, and telling its own earlier ones from the user's."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nested_mil_tf.inference.model_card import target_prefix
from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.tasks import TASKS
from tf_records import storage
from tf_records.errors import InputError
from tf_records.schema import TargetSpec
from tf_records.sources.left_out import LEFT_OUT_HEADER
from tf_records.sources.names import listing
from tf_records.tables.write import REJECTIONS_HEADER, first_row, has_header

EVIDENCE_HEADER = (
    *("bag_id", "label", "kind", "sub_bag", "instance", "effect"),
    *("top", "left", "bottom", "right", "picture"),
)
_CASE_COLUMNS = (
    *("review", "review_reason", "review_targets", "review_rank", "spot_check", "label_next"),
    *("reused_from", "ask_for", "status", "photos_used", "photos_rejected"),
)
_PICTURE_NAME = re.compile(r"\d{6,}_[\w-]*_\d+\.jpg")
_OTHER_FORMATS = (".tsv", ".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".json", ".jsonl", ".gz")


def first_columns(targets: Sequence[TargetSpec]) -> list[str]:
    answers = (target_prefix(own) + name for own in targets for name in task_of(own).answer_columns)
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
        if storage.exists(self.out):
            _check_holds_only_answers(self.out)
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


def _check_holds_only_answers(path: str) -> None:
    """Passes an empty file, and the answers of any model by any release."""
    header = first_row(path)
    if not header:
        return
    if header[0] != "bag_id" or "review" not in header[3:]:
        raise _left_alone(path)
    added = [name for name in header[1:] if not _is_written_by_predict(name, header)]
    added += [name for name, count in Counter(header).items() if count > 1]
    if added:
        raise InputError(
            f"{path} has columns that `predict` did not write, so it is left alone: "
            f"{listing(added)}. Move it, or give another --out."
        )


def _is_written_by_predict(name: str, header: Sequence[str]) -> bool:
    if name in _CASE_COLUMNS:
        return True
    for task in TASKS.values():
        # A target shows itself by its second column, whose name no user would choose.
        sign = task.answer_columns[1]
        prefixes = [it.removesuffix(sign) for it in header if it.rpartition(".")[2] == sign]
        if any(name.startswith(it) and task.has_column(name[len(it) :]) for it in prefixes):
            return True
    return False


def _check_is_ours(path: str, header: Sequence[str]) -> None:
    if storage.exists(path) and not has_header(path, header):
        raise _left_alone(path)


def _left_alone(path: str) -> InputError:
    return InputError(
        f"{path} exists and `predict` did not write it, or not all of it, so it is left alone. "
        "Move it, or give another --out."
    )
