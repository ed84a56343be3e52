"""The settings that every method has. Each method's own config adds the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from nested_mil_tf.settings import flag
from tf_records.pipeline.batch_plans import Sampling

Precision = Literal["float32", "bfloat16"]
"""What Keras can compute in."""
BackbonePrecision = Literal["float32", "bfloat16", "int8"]
"""What a user can ask of a backbone. Only LiteRT computes in int8."""
WindowShapes = Literal["squares", "rectangles", "whole"]
"""Which sliding windows a photo has. encoders/windows.py makes them."""
AnyConfig = TypeVar("AnyConfig", bound="ModelConfig")


class RegionChoice(NamedTuple):
    """How a photo is cut into regions, each of which is an instance."""

    from_proposals: bool
    """Whether the regions are the user's own, and not sliding windows."""
    window_shapes: WindowShapes
    bins: int
    """The side of the grid that ROI pooling lays over a region."""
    with_coarsest_map: bool
    """Whether the backbone's last feature map is pooled too, beside the finer ones."""


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Every setting of one network, with nothing left open.

    Run folders store configs, so a new field needs a default that keeps old behaviour. A field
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
        "Of the backbone in training; by default whichever is quickest. int8 is for a frozen "
        "backbone on whole photos, and whatever else --recipe=auto tries keeps the default.",
        "float32",
    )

    may_quantise: bool = False
    """Whether a frozen backbone's features of whole photos may come in int8."""

    dense_layers: bool = False
    """Use the backbone's pretrained fully connected layers where the method's paper does."""

    photos_a_view: int = 0
    """The most photos of each view that a frozen backbone embeds in training; 0 for all.

    A limit saves time.
    """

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
    """Train in the phases that the method's paper gives."""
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
    slack_rounds: int = 2
    """How many turns the slack stream takes. The loss stream has one after each."""
    caption_encoder: str = flag(
        "A word2vec file, or a keras-hub text embedder preset (default all-MiniLM-L6-v2).",
        "hf://sentence-transformers/all-MiniLM-L6-v2",
        needs="privileged",
    )

    @property
    def uses_class_names(self) -> bool:
        """Whether the head starts from the backbone's text embeddings of the classes' names."""
        return False

    @property
    def is_linear_probe(self) -> bool:
        """Whether the head is a linear probe, which a solver fits without any epochs."""
        return False

    @property
    def uses_slack(self) -> bool:
        """Whether privileged data teaches through the slack stream of MIML-FCN+."""
        return self.privileged != "none" and self.privileged_method == "slack"

    @property
    def reuses_graphs_across_folds(self) -> bool:
        """Whether all folds can use one traced graph.

        Fine-tuning can't: its optimiser is too large to keep.
        """
        return not self.fine_tune

    @property
    def region_choice(self) -> RegionChoice | None:
        """Returns how photos are cut into regions, or None where each is seen whole."""
        return None

    @property
    def square_side(self) -> int:
        """Returns the long side in pixels at which a photo is also cut into squares, or else 0."""
        return 0

    @property
    def sees_regions(self) -> bool:
        """Whether the network scores parts of a photo, which boxes can then teach."""
        return bool(self.region_choice or self.square_side)

    @property
    def crops_photos(self) -> bool:
        """Whether photos are scaled past the backbone's size, so that their crops differ."""
        return False

    def sampling(self, random_crops: bool = False) -> Sampling:
        """Returns how training draws each bag's instances into its slots."""
        return Sampling(self.slots, random_crops=random_crops)

    def for_method(self, config_type: type[AnyConfig], **changes: Any) -> AnyConfig:
        """Returns another method's config, with the shared settings taken from this one."""
        shared = {setting.name: getattr(self, setting.name) for setting in fields(ModelConfig)}
        shared["dense_layers"] = False  # Each method puts those layers in a different place.
        return config_type(**shared | changes)

    def label(self) -> str:
        """Returns the words by which the log and the leaderboard name this config."""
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
