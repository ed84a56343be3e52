"""How one case's answer differs from its truth. A task's template picks one as `errors_of`."""

from dataclasses import dataclass

import numpy as np

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.tasks.base import Results


@dataclass(frozen=True)
class LabelErrors:
    """Holds one case's wrong labels with their probabilities, the surest error first."""

    added: dict[str, float]
    """The labels that were given, and are not true."""
    missed: dict[str, float]
    """The labels that are true, and were not given."""
    found: list[str]
    """The labels that were rightly given."""

    @property
    def to_explain(self) -> list[str]:
        """Returns the labels whose evidence bears on the mistake: not those that were right."""
        return [*self.added, *self.missed]


@dataclass(frozen=True)
class AmountError:
    """Holds one case's predicted value and interval, and its true amount."""

    value: float
    low: float
    high: float
    true: float

    @property
    def to_explain(self) -> list[str]:
        """Returns the name under which an amount's evidence is given."""
        return ["value"]


def label_errors(model: TargetModel, results: Results, row: int) -> LabelErrors:
    """Returns the errors in a row of the results. A label whose truth is unknown is no error."""
    is_given = results.given[row]
    is_true = results.targets[row] > 0
    is_known = results.known[row] > 0
    probabilities = results.estimates[row]

    def probabilities_of(is_chosen: np.ndarray) -> dict[str, float]:
        """Returns the chosen labels' probabilities by name, the furthest from the truth first."""
        labels = np.flatnonzero(is_chosen).tolist()
        labels.sort(key=lambda label: -abs(probabilities[label] - is_true[label]))
        return {model.spec.classes[label]: float(probabilities[label]) for label in labels}

    return LabelErrors(
        added=probabilities_of(is_given & ~is_true & is_known),
        missed=probabilities_of(~is_given & is_true & is_known),
        found=list(probabilities_of(is_given & is_true)),
    )


def amount_error(model: TargetModel, results: Results, row: int) -> AmountError:
    """Returns the predicted and the true amount in a row of the results.

    `model` is unused. It is there because templates call this and `label_errors` alike.
    """
    value, low, high = results.given[row].tolist()
    return AmountError(value, low, high, true=float(results.targets[row, 0]))
