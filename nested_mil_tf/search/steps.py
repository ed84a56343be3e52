"""What `auto` may try, in order of usual worth. Nothing here changes a flag that the user gave."""

from dataclasses import dataclass, replace

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods import method_named
from nested_mil_tf.methods.base import Assignment, Settings

_SMALLER_SHARE = 2 / 3


@dataclass
class Step:
    label: str
    changes: Settings
    seconds: float = 0.0
    """Before version 3, for an entrant of the race: what it would take to try it on all bags."""

    def applied_to(self, config: ModelConfig) -> ModelConfig:
        return replace(config, **self.changes)


def encoder_steps(assignment: Assignment, start: ModelConfig) -> list[Step]:
    """The cheapest comes first, so that there is a model early."""
    if start.backbone is None or start.fine_tune:
        return [Step("", {})]
    return [Step("", own) for own in method_named(start.method).encoders_to_try(assignment, start)]


def stand_ins(assignment: Assignment, start: ModelConfig, encoders: list[Step]) -> list[Step]:
    """With time for one backbone, better bets than the cheapest: the next, if need be smaller."""
    configs = [step.applied_to(start) for step in encoders[:2]]
    if len({own.backbone for own in configs if not own.can_use_boxes}) < 2:
        return []
    second, spec = encoders[1], spec_for(encoders[1].changes["backbone"])
    size = round(_SMALLER_SHARE * configs[1].image_size / spec.patch) * spec.patch
    if "image_size" in assignment.given or not spec.fits(size):
        return [second]
    return [second, replace(second, changes=second.changes | {"image_size": size})]


def variation_steps(assignment: Assignment, start: ModelConfig) -> list[Step]:
    offered = method_named(start.method).variations(assignment, start)
    steps = [Step(label, changes) for suits, label, changes in offered if suits]
    free = [step for step in steps if not step.changes.keys() & assignment.given.keys()]
    return [step for step in free if step.applied_to(start) != start]


def fine_tuning_step(assignment: Assignment, start: ModelConfig) -> Step | None:
    is_open = "fine_tune" not in assignment.given and not (start.fine_tune or start.square_side)
    if is_open and start.backbone and spec_for(start.backbone).pretrained:
        return Step("fine-tuning", {"fine_tune": True})
    return None
