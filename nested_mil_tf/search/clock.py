"""Whether a step still fits the time budget.

Each verdict is stored in the plan. So a run that goes on, a fold of a cross-validation and a run
that follows this plan all take the steps that were taken here.
"""

import time
from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.search.costs import IN_FLOAT32_TIMES, Costs, features_of, photo_work
from nested_mil_tf.search.deadline import OtherWork
from nested_mil_tf.search.plan import Plan
from nested_mil_tf.trials.runner import TrialRunner
from tf_records import storage

# What follows the search, the columns and the checks, takes about so many candidates' time.
_CANDIDATES_TO_FINISH, _CANDIDATES_A_TARGET = 3, 8
_SHARE_KEPT_BACK = 0.03
_GIGAFLOPS_WORTH_TIMING, _CHECKS_SECONDS_A_PHOTO = 10_000, 0.003
IN_FLOAT32 = "evaluating in float32"


def expected_seconds(costs: Costs, config: ModelConfig, other: OtherWork) -> float:
    """Roughly, of a recipe without a budget and what follows it; 0 if it is not worth timing."""
    passes = config.epochs if config.fine_tune else 1
    if passes * costs.photos * photo_work(config) < _GIGAFLOPS_WORTH_TIMING:
        return 0
    if config.fine_tune:
        costs.time(config)
        trainings = (1 + other.repeats) * (1 + other.later_targets)
        seconds = trainings * costs.fine_tuning(config)
    else:
        costs.load(config)
        seconds = costs.features(config) + costs.rescoring(config)
    in_float32 = IN_FLOAT32_TIMES[config.precision]
    evaluation = in_float32 * costs.evaluation(config) if other.evaluates else 0
    return seconds + evaluation + _CHECKS_SECONDS_A_PHOTO * costs.photos


class Clock:
    def __init__(
        self, plan: Plan, path: str, runner: TrialRunner, costs: Costs, other: OtherWork
    ) -> None:
        self.plan, self.costs = plan, costs
        self.served = set(map(features_of, other.served))
        self._path, self._runner, self._other = path, runner, other
        self._began = other.began - plan.seconds_spent

    @property
    def candidate(self) -> float:
        """Seconds for one, beside its features."""
        self.plan.trial_seconds = max(self.plan.trial_seconds, self._runner.slowest)
        return self.plan.trial_seconds * (1 + self._other.repeats)

    def load(self, config: ModelConfig) -> None:
        """A download is not counted, so that a slow line costs no accuracy."""
        before = time.monotonic()
        self._runner.workspace.backbone_of(config)
        self._began += time.monotonic() - before
        if self.plan.verdicts is not None:
            self.costs.time(config)

    def allows(self, step: str, served: ModelConfig, seconds: Callable[[], float]) -> bool:
        """For a step that takes `seconds`, after which the model may be of the `served` design."""
        plan = self.plan
        if plan.verdicts is None:
            return True
        if step not in plan.verdicts:
            needed = seconds() + self._afterwards(served)
            plan.seconds_spent = time.monotonic() - self._began
            fits = plan.seconds_spent + needed <= 60 * plan.minutes * (1 - _SHARE_KEPT_BACK)
            agreed = self._runner.workspace.placement.agreed(np.array([fits], np.float32))
            plan.verdicts[step] = bool(agreed[0])
            storage.write_json(self._path, asdict(plan))
        return plan.verdicts[step]

    def _afterwards(self, served: ModelConfig) -> float:
        evaluation = self.costs.evaluation(served) if self._other.evaluates else 0
        later = _CANDIDATES_A_TARGET * self._other.later_targets
        finishing = (_CANDIDATES_TO_FINISH + later) * self.candidate
        return finishing + self.costs.rescoring(served) + evaluation

    def choose_evaluation(self, served: ModelConfig) -> None:
        """The time that was kept for it is that of training's precision."""
        if self._other.evaluates and served.precision != "float32":
            extra = IN_FLOAT32_TIMES[served.precision] - 1
            self.allows(IN_FLOAT32, served, lambda: extra * self.costs.evaluation(served))

    def left_out(self) -> list[str]:
        return [step for step, fitted in (self.plan.verdicts or {}).items() if not fitted]
