"""What a user can ask of `train`. Imports no TensorFlow, so that `--help` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any, Literal

from nested_mil_tf.methods import DESIGNS
from nested_mil_tf.settings import check_flags, flag

RecipeName = Literal["auto", "quick", "paper"]


@dataclass(frozen=True, kw_only=True)
class _RunFlags:
    """Of the run as a whole, and of no one network."""

    recipe: RecipeName = flag(
        "auto searches within --time_budget; quick trains a head on a frozen backbone; paper "
        "follows the paper.",
        "auto",
    )
    model: Literal["nested", "miml"] | None = flag(
        "By default nested for photo manifests, and miml for VOC, COCO and feature bags.", None
    )
    time_budget: float | None = flag(
        "Minutes that --recipe=auto may take, the whole command included (default 15).",
        None,
        least=0.1,
    )
    max_photo_ms: float | None = flag(
        "--recipe=auto keeps to models that should answer in this many milliseconds a photo, in "
        "float32 on this machine.",
        None,
        least=0.001,
    )
    plan: str | None = flag("Another run's plan.json, for --recipe=auto to follow.", None)
    target_accuracy: float = flag(
        "Answers are flagged for review so that the others should be this accurate.",
        0.95,
        least=0.01,
        below=1,
    )
    interval_share: float | None = flag(
        "With amounts, the share of cases that should lie inside their interval (default 0.9).",
        None,
        least=0.01,
        below=1,
    )
    tolerance: str | None = flag(
        "With amounts, cases whose interval is wider than this are flagged for review: an amount, "
        "such as 500, or a share of the value, such as 25%. By default, those whose interval is "
        "wider than one that needs no model.",
        None,
    )
    folds: int | None = flag(
        "Also cross-validate the whole recipe in this many folds.", None, least=2
    )
    keep_columns: Sequence[str] | None = flag(
        "Input columns to use though they give the target away, which otherwise stops `train`.",
        None,
    )
    ignore_columns: Sequence[str] | None = flag(
        "Input columns to train without. The records keep them.", None
    )
    placement: Literal["single", "towers", "replicas"] = flag(
        "towers gives each tower a device, as in the paper; replicas shares each batch among "
        "devices, and among machines under TF_CONFIG.",
        "single",
    )
    devices: Sequence[str] | None = flag(
        "For --placement, such as GPU:0,GPU:1; by default all.", None
    )


DESIGN_FLAGS: dict[str, Any] = {
    setting.name: setting
    for design in DESIGNS.values()
    for setting in fields(design)
    if "help" in setting.metadata
}
_DesignFlags: Any = make_dataclass(
    "_DesignFlags",
    [
        (name, own.type | None, field(default=own.metadata.get("unset"), metadata=own.metadata))
        for name, own in DESIGN_FLAGS.items()
    ],
    frozen=True,
    kw_only=True,
)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(_DesignFlags, _RunFlags):
    """The flags of `train`, by keyword. What is left as None, the recipe chooses."""

    def __post_init__(self) -> None:
        check_flags(self)

    def given(self) -> dict[str, Any]:
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


TARGET_FLAGS = {
    "target_accuracy": (float, "In place of the one that the run was trained with."),
    "interval_share": (float, "With amounts, in place of the run's own."),
    "tolerance": (str, "With amounts, in place of the run's own."),
}
"""The flags of `train` that `evaluate`, `predict` and `export` may change."""


def given_targets(**targets: Any) -> dict[str, Any]:
    """Those that are set, once checked as `train` would."""
    given = {name: value for name, value in targets.items() if value is not None}
    TrainOptions(**given)
    return given
