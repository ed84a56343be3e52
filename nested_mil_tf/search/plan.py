"""The steps that `auto` may take, and what the clock said to each, as a run stores them."""

from dataclasses import dataclass, field
from typing import Any

from nested_mil_tf.config import ModelConfig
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
    """The budget."""
    evidence_folds: int = 1
    """After a search on the validation split, the winner runs on this many, for the review bar."""
    entrants: list[Step] = field(default_factory=list)
    """Backbones that race on `race_bags` bags."""
    race_bags: int = 0
    most_photo_work: float | None = None
    """What --max_photo_ms allows the whole model, in the units of `photo_work`."""
    verdicts: dict[str, bool] | None = None
    """Whether there was time for each step so far. Before version 3 a plan held only steps that
    would fit, and has None."""
    final_seconds: float = 0.0
    """What such a plan has for its entrants' `seconds`."""
    seconds_spent: float = 0.0
    trial_seconds: float = 0.0
    """That the slowest candidate took, beside its features."""


def read_plan(path: str, start: ModelConfig) -> Plan:
    stored: Any = storage.read_json(path)
    try:
        stored.pop("beyond_budget", None)
        for name in ("encoders", "entrants", "variations"):
            stored[name] = [Step(**step) for step in stored.get(name, ())]
        stored["fine_tuning"] = stored["fine_tuning"] and Step(**stored["fine_tuning"])
        plan = Plan(**stored)
        for step in (*plan.encoders, *plan.entrants, *plan.variations):
            step.applied_to(start)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a plan for the {start.method} model ({error}). Give the plan.json of "
            "a run like this one."
        ) from error
    return plan


def evaluates_in_float32(path: str) -> bool:
    """Whether the plan at `path`, if there is one, left time to evaluate in float32."""
    if not storage.exists(path):
        return True
    return (storage.read_json(path).get("verdicts") or {}).get("evaluating in float32", True)
