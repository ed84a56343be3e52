"""Labels and amounts as a model gives them: their columns, and the words for a doubt."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from tf_records.bag import LABEL_SEPARATOR, NO_LABELS
from tf_records.tables.amounts import places
from tf_records.tables.write import Rounded

Answer = Mapping[str, Any]
"""One bag's part of each of a signature's outputs."""
Cells = Mapping[str, Any]
"""By column of predictions.csv."""

_DIGITS = 7
_MEAN = "value_mean"
_TORN_FROM = 0.15


@dataclass(frozen=True)
class AnswerKind(ABC):
    classes: Sequence[str]

    entry: ClassVar[Literal["one_class", "several_classes", "number"]]
    """How a reviewer gives one."""
    answer_columns: ClassVar[Sequence[str]]
    """The first is the answer itself."""

    @property
    @abstractmethod
    def further_columns(self) -> Sequence[str]: ...

    @classmethod
    @abstractmethod
    def has_column(cls, name: str) -> bool:
        """Whether an answer of this kind may have such a column, whatever its classes are."""

    @property
    def number_columns(self) -> set[str]:
        return {*self.answer_columns, *self.further_columns} - {"label"}

    @abstractmethod
    def estimates_in(self, answer: Answer) -> np.ndarray: ...

    @abstractmethod
    def cells(self, answer: Answer) -> Cells:
        """For a bag that has an answer."""

    @abstractmethod
    def explained(self, answer: Answer) -> Mapping[str, int]:
        """What to give evidence for: a name, and its position among the estimates."""

    @abstractmethod
    def as_answered(self, cells: Cells) -> str:
        """The answer as one text, which a reviewed case keeps."""

    @abstractmethod
    def doubt(self, cells: Cells) -> str:
        """A sentence on why such an answer needs a person, and what to look for."""


class OneClass(AnswerKind):
    entry: ClassVar[Any] = "one_class"
    answer_columns = ("label", "confidence")

    @property
    def further_columns(self) -> Sequence[str]:
        return [f"p_{name}" for name in self.classes]

    @classmethod
    def has_column(cls, name: str) -> bool:
        return name in cls.answer_columns or name.startswith("p_")

    def estimates_in(self, answer: Answer) -> np.ndarray:
        return answer["probabilities"]

    def cells(self, answer: Answer) -> Cells:
        figures = dict(zip(self.further_columns, answer["probabilities"], strict=True))
        figures["confidence"] = answer["confidence"]
        rounded = {name: Rounded(figure, 6) for name, figure in figures.items()}
        return {"label": answer["label"].decode(), **rounded}

    def explained(self, answer: Answer) -> Mapping[str, int]:
        """Each label that was given, or the likeliest if none was."""
        labels = answer["label"].decode().split(LABEL_SEPARATOR)
        if labels == [NO_LABELS]:
            labels = [self.classes[answer["probabilities"].argmax()]]
        return {label: self.classes.index(label) for label in labels}

    def as_answered(self, cells: Cells) -> str:
        return cells["label"]

    def doubt(self, cells: Cells) -> str:
        given = cells["label"]
        others = [name for name in self.classes if name != given]
        other = max(others, key=lambda name: cells[f"p_{name}"])
        if cells[f"p_{other}"] >= _TORN_FROM:
            return (
                f"The model is torn between {given} and {other}, so look for what tells them apart."
            )
        return (
            f"The model leans to {given}, but may not pass such an answer unchecked, so make sure "
            f"that it is not {other}."
        )


class SeveralClasses(OneClass):
    entry = "several_classes"

    def doubt(self, cells: Cells) -> str:
        given = cells["label"].split(LABEL_SEPARATOR)
        weakest = max(self.classes, key=lambda name: abs((name in given) - cells[f"p_{name}"]))
        return f"The model can't settle whether {weakest} applies, so look for that."


class Amounts(AnswerKind):
    entry = "number"
    answer_columns = ("value", "value_low", "value_high")

    @property
    def further_columns(self) -> Sequence[str]:
        return [_MEAN]

    @classmethod
    def has_column(cls, name: str) -> bool:
        return name in (*cls.answer_columns, _MEAN)

    def estimates_in(self, answer: Answer) -> np.ndarray:
        return np.array([answer[name] for name in self.answer_columns], np.float32)

    def cells(self, answer: Answer) -> Cells:
        names = [name for name in (*self.answer_columns, *self.further_columns) if name in answer]
        return {name: Rounded(answer[name], places(answer[name], _DIGITS)) for name in names}

    def explained(self, answer: Answer) -> Mapping[str, int]:
        return {"value": 0}

    def as_answered(self, cells: Cells) -> str:
        return f"{cells['value_low']} to {cells['value_high']}"

    def doubt(self, cells: Cells) -> str:
        low, high = (f"{cells[n]:,.{places(cells[n], 3)}f}" for n in self.answer_columns[1:])
        return (
            f"The model can only say that it lies between {low} and {high}, so judge the amount "
            "from the photos and the details."
        )


ANSWER_KINDS: dict[str, type[AnswerKind]] = {
    "one_label": OneClass,
    "several_labels": SeveralClasses,
    "ordered": OneClass,
    "amount": Amounts,
}
"""By task."""
