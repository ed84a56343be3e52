"""What a user can ask of `train`. Imports no TensorFlow, so that `--help` is quick."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any, Literal

from nested_mil_tf.methods import CONFIGS
from nested_mil_tf.settings import check_flags, flag
from tf_records.errors import InputError

RecipeName = Literal["auto", "quick", "paper"]

Share = float | str
"""As text it may name targets, as in `part:0.9,damage:0.99`."""
AIMS = ("target_accuracy", "costs", "target_recall", "review_share", "interval_share", "tolerance")
"""The flags of `train` that later commands may change, without training again."""
RIVALS = (
    ("target_accuracy", "costs"),
    ("target_accuracy", "review_share"),
    ("tolerance", "review_share"),
)


@dataclass(frozen=True, kw_only=True)
class _RunFlags:
    """Of the run as a whole, and of no one network."""

    recipe: RecipeName = flag(
        "auto searches within --time_budget; quick trains a head on a frozen backbone; paper "
        "follows the paper.",
        "auto",
    )
    model: Literal["nested", "miml"] | None = flag(
        "By default nested for photo manifests, and miml for VOC, COCO and feature cases.", None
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
    plan: str | None = flag(
        "Another run, or its plan.json, to repeat: its recipe, flags and steps.", None
    )
    target_accuracy: Share | None = flag(
        "Answers are flagged for review so that the others should be this accurate. By default "
        "0.95, or what halves the mistakes of always giving the same answer, if that is more.",
        None,
        least=0.01,
        below=1,
    )
    costs: str | None = flag(
        "A table with the columns truth, answer and cost. An answer is a class or `review`, and * "
        "is any other. The answer and the flag then have the least expected cost.",
        None,
    )
    target_recall: Sequence[str] | None = flag(
        "CLASS:SHARE, such as crack:0.95: at least that share of the class's cases are named or "
        "flagged.",
        None,
    )
    review_share: Share | None = flag(
        "Flag about this share of all cases, whatever the reason. What other reasons leave of it "
        "goes to the most worthwhile doubts.",
        None,
        least=0.001,
        below=1,
    )
    interval_share: Share | None = flag(
        "With amounts, at least this share of the unflagged cases should lie inside their "
        "interval (default 0.9).",
        None,
        least=0.01,
        below=1,
    )
    tolerance: str | None = flag(
        "With amounts, cases whose interval is wider than this are flagged for review: an amount, "
        "such as 500, or a share of the value, such as 25%. By default half the width "
        "that a guess needs.",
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


CONFIG_FLAGS: dict[str, Any] = {
    setting.name: setting
    for config in CONFIGS.values()
    for setting in fields(config)
    if "help" in setting.metadata
}
_ConfigFlags: Any = make_dataclass(
    "_DesignFlags",
    [
        (name, own.type | None, field(default=own.metadata.get("unset"), metadata=own.metadata))
        for name, own in CONFIG_FLAGS.items()
    ],
    frozen=True,
    kw_only=True,
)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(_ConfigFlags, _RunFlags):
    """The flags of `train`, by keyword. What is left as None, the recipe chooses."""

    def __post_init__(self) -> None:
        for name in ("target_accuracy", "review_share", "interval_share"):
            if isinstance(typed := getattr(self, name), str) and ":" not in typed:
                try:
                    object.__setattr__(self, name, float(typed))
                except ValueError:
                    raise InputError(
                        f"--{name}={typed} is not a number. Give one such as 0.9."
                    ) from None
        check_flags(self)
        for first, second in RIVALS:
            pair = getattr(self, first), getattr(self, second)
            are_named = any(
                ":" in str(own)
                for own, name in zip(pair, (first, second), strict=True)
                if name != "costs"
            )
            if None not in pair and not are_named:
                raise InputError(f"--{first} and --{second} both say what to flag. Give one.")
        if self.costs is not None:
            object.__setattr__(self, "costs", os.fspath(self.costs))
        if isinstance(self.target_recall, str):
            object.__setattr__(self, "target_recall", tuple(self.target_recall.split(",")))

    def given(self) -> dict[str, Any]:
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


def aims_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, once checked as `train` would."""
    checked = TrainOptions(**{name: arguments[name] for name in AIMS}).given()
    return {name: checked[name] for name in AIMS if name in checked}
