"""The trials that `auto` may run, as a run stores them."""

from dataclasses import dataclass, field
from typing import Any

from nested_mil_tf.design import Design
from nested_mil_tf.search.steps import Step
from tf_records import storage
from tf_records.errors import InputError


@dataclass
class Plan:
    folds: int
    """1 stands for the records' own validation split."""
    encoders: list[Step]
    variations: list[Step]
    lambdas: list[float]
    fine_tuning: Step | None
    refit: bool
    minutes: float
    """The estimate, on the machine that made the plan."""
    evidence_folds: int = 1
    """After a search on the validation split, the winner runs on this many, for the review bar."""
    entrants: list[Step] = field(default_factory=list)
    """Backbones that race on `race_bags` bags, for `final_seconds` on all of them."""
    race_bags: int = 0
    final_seconds: float = 0.0
    most_photo_work: float | None = None
    """What --max_photo_ms allows the whole model, in the units of `photo_work`."""
    beyond_budget: list[str] = field(default_factory=list)

    def summary(self) -> str:
        steps = [*self.encoders, *self.entrants, *self.variations, *self.lambdas]
        count = len(steps) + bool(self.fine_tuning)
        judged = f"{self.folds} folds" if self.folds > 1 else "the validation split"
        return f"up to {count} candidates, judged on {judged}; at most {self.minutes:.1f} minutes."


def read_plan(path: str, start: Design) -> Plan:
    stored: Any = storage.read_json(path)
    try:
        stored.setdefault("entrants", [])
        for name in ("encoders", "entrants", "variations"):
            stored[name] = [Step(**step) for step in stored[name]]
        stored["fine_tuning"] = stored["fine_tuning"] and Step(**stored["fine_tuning"])
        plan = Plan(**stored)
        for step in (*plan.encoders, *plan.entrants, *plan.variations):
            step.applied_to(start)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a plan for the {start.method} model ({error}). Give the plan.json of "
            "a run like this one."
        ) from error
    return plan
