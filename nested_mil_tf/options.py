"""What a user can ask of `train`. Imports no TensorFlow, so that `--help` is quick."""

from collections.abc import Iterable, Sequence
from dataclasses import Field, dataclass, field, fields, make_dataclass
from typing import Any, Literal, cast

from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.methods import CONFIGS
from nested_mil_tf.settings import check_flags, flag

RecipeName = Literal["auto", "quick", "paper"]
NO_TEXT_ENCODER = "none"


@dataclass(frozen=True, kw_only=True)
class _RecipeFlags:
    """Holds the flags that say how a model is chosen."""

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


@dataclass(frozen=True, kw_only=True)
class _WorkFlags:
    """Holds the flags for cross-validation, for which columns are used, and for devices."""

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
    text_encoder: str | None = flag(
        "none reads text columns as words alone. A sentence encoder's folder or hf:// name reads "
        "their meaning too. By default --recipe=auto tries SigLIP 2 or a smaller one.",
        None,
    )
    placement: Literal["single", "towers", "replicas"] = flag(
        "towers gives each tower a device, as in the paper; replicas shares each batch among "
        "devices, and among machines under TF_CONFIG.",
        "single",
    )
    devices: Sequence[str] | None = flag(
        "For --placement, such as GPU:0,GPU:1; by default all.", None
    )


def _optional_flags(class_name: str, declared: Iterable[Field]) -> Any:
    """Returns a dataclass with these fields of other dataclasses, each of which may be None.

    A field's default is None, or the value that its `flag` declared as `unset`. So `TrainOptions`
    can tell what the user gave from what is left to the recipe.
    """
    optional = []
    for setting in declared:
        unset = field(default=setting.metadata.get("unset"), metadata=setting.metadata)
        optional.append((setting.name, cast(Any, setting.type) | None, unset))
    return make_dataclass(class_name, optional, frozen=True, kw_only=True)


CONFIG_FLAGS: dict[str, Field] = {
    setting.name: setting
    for config in CONFIGS.values()
    for setting in fields(config)
    if "help" in setting.metadata
}
"""By name, the fields of every method's config that users can set."""

_ConfigFlags: Any = _optional_flags("_ConfigFlags", CONFIG_FLAGS.values())
_PolicyFlags: Any = _optional_flags("_PolicyFlags", fields(ReviewPolicy))


@dataclass(frozen=True, kw_only=True)
class TrainOptions(_ConfigFlags, _WorkFlags, _PolicyFlags, _RecipeFlags):
    """The flags of `train`, by keyword. What is left as None, the recipe chooses."""

    # It has one more choice than a config's.
    precision: BackbonePrecision | None = flag(CONFIG_FLAGS["precision"].metadata["help"], None)

    def __post_init__(self) -> None:
        # The policy checks its flags, and converts those that came as text or as a path.
        for name, value in self.review_policy.given().items():
            object.__setattr__(self, name, value)
        check_flags(self)

    @property
    def review_policy(self) -> ReviewPolicy:
        """Returns the options that say which answers need a person."""
        return ReviewPolicy.from_flags(vars(self))

    def given(self) -> dict[str, Any]:
        """Returns the flags that have a value, by name."""
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        return {name: value for name, value in values.items() if value is not None}
