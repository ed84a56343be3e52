"""The settings that every method has. A method's own design adds the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from nested_mil_tf.settings import flag
from tf_records.pipeline.batch_plans import Sampling

Precision = Literal["float32", "bfloat16"]
AnyConfig = TypeVar("AnyConfig", bound="ModelConfig")


class RegionChoice(NamedTuple):
    from_proposals: bool
    bins: int
    with_coarsest_map: bool


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Every setting of one network, with nothing left open.

    Run folders store designs, so a new field needs a default that keeps old behaviour. A field
    made with `flag` is also an option of `train`.
    """

    method: ClassVar[str]

    seed: int = flag("On a CPU, the same seed gives the same model.", least=0, below=2**30, unset=0)

    backbone: str | None = flag(
        "resnet18, resnet50, dinov2_small, dinov2_base, siglip2_base, vgg16, small_cnn (no "
        "download), a keras-hub preset or its folder, or a VGG16 weights file (.h5).",
        None,
        needs="backbone",
    )
    image_size: int = flag(
        "The backbone's input side, in pixels.", 0, least=16, below=2049, needs="backbone"
    )
    fine_tune: bool = flag(
        "Train the backbone too; --nofine_tune keeps it frozen.", False, needs="backbone"
    )
    precision: Precision = flag(
        "Of the backbone in training. By default it is bfloat16 where the processor has it, and "
        "int8 where that saves time.",
        "float32",
    )

    may_quantise: bool = False
    """Whether training's features of whole photos may come from the backbone in int8."""

    dense_layers: bool = False
    """Use the backbone's pretrained fully connected layers where the method's paper does."""

    photos_a_view: int = 0
    """The most that a frozen backbone sees in training, to save time; 0 for all."""

    epochs: int = flag("Of the main phase; other phases follow from it.", least=1)
    batch_size: int = flag("Cases a step.", least=1)
    learning_rate: float = flag("Of the head; a backbone's follows from it.", least=1e-9)
    weight_decay: float = flag("AdamW's decay of the head.", 0.0, least=0)
    dropout: float = flag("The share of the head's units to drop.", 0.0, least=0, below=1)
    slots: Sequence[int] = flag(
        "Instances a view in training: one number, or one for each view in `inspect`'s order."
    )
    unit_length: bool = False
    """Scale each instance's standardised features to one length. Neither paper does."""
    paper_schedule: bool = False
    keep_best: bool = True
    """End each phase at its best epoch by validation, and not at its last."""
    ends_on_all_bags: bool = False
    """Once everything is chosen, train anew with the validation bags too, whatever that costs."""

    privileged: Literal["none", "boxes", "captions"] = flag(
        "Data to learn from in training only; by default what the records have.", "none"
    )
    privileged_method: Literal["slack", "direct"] = flag(
        "The paper's slack loss, or boxes as direct targets; by default validation decides.",
        "slack",
        needs="privileged",
    )
    slack_lambda: float = flag(
        "The weight of the privileged loss; by default validation decides.",
        0.0,
        least=0,
        needs="privileged",
    )
    slack_output: Literal["bag", "label"] = flag(
        "Whether the slack stream models the case's whole loss, as printed, or each label's.",
        "bag",
        needs="privileged",
    )
    caption_encoder: str = flag(
        "A word2vec file, or a keras-hub text embedder preset (default all-MiniLM-L6-v2).",
        "hf://sentence-transformers/all-MiniLM-L6-v2",
        needs="privileged",
    )

    @property
    def reads_names(self) -> bool:
        return False

    @property
    def is_solved(self) -> bool:
        """Whether a search solves for its head, which then takes no epochs."""
        return False

    @property
    def uses_slack(self) -> bool:
        return self.privileged != "none" and self.privileged_method == "slack"

    @property
    def shares_graphs(self) -> bool:
        """Among its folds. Towers' optimisers are too large to keep."""
        return not self.fine_tune

    @property
    def region_choice(self) -> RegionChoice | None:
        """None where a photo is one instance, seen whole."""
        return None

    @property
    def square_side(self) -> int:
        """The long side at which photos are also seen as a grid of squares; 0 if they are not."""
        return 0

    @property
    def can_use_boxes(self) -> bool:
        return bool(self.region_choice or self.square_side)

    @property
    def crops_photos(self) -> bool:
        """Whether photos are scaled past the backbone's size, so that their crops differ."""
        return False

    def sampling(self, random_crops: bool = False) -> Sampling:
        return Sampling(self.slots, random_crops=random_crops)

    def for_method(self, kind: type[AnyConfig], **changes: Any) -> AnyConfig:
        """Another method's design, with the settings that all methods share taken from this."""
        shared = {setting.name: getattr(self, setting.name) for setting in fields(ModelConfig)}
        shared["dense_layers"] = False  # Each method has them in another place.
        return kind(**shared | changes)

    def label(self) -> str:
        parts = [f"{self.backbone} at {self.image_size} px" if self.backbone else self.method]
        if self.region_choice and not self.region_choice.with_coarsest_map:
            parts.append("fine maps only")
        if self.square_side:
            parts.append(f"regions at {self.square_side} px")
        if self.photos_a_view:
            parts.append(f"trained on {self.photos_a_view} of a view's photos")
        if self.fine_tune:
            parts.append("fine-tuned")
        if self.uses_slack:
            parts.append(
                f"{self.privileged} through the slack stream, lambda {self.slack_lambda:g}"
            )
        elif self.privileged != "none":
            parts.append("boxes as direct targets")
        return ", ".join(parts)
