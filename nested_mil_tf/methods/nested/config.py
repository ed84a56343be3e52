"""The nested network's own settings."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.settings import flag
from tf_records.pipeline.batch_plans import Fill, Sampling

Pooling = Literal["mean", "max", "attention"]


@dataclass(frozen=True, kw_only=True)
class NestedConfig(ModelConfig):
    """How sub-bags are filled, embedded and pooled, and the shape of the head."""

    method: ClassVar[str] = "nested"

    fill: Fill = flag(
        "What goes into slots that have no photo in training; by default masked, or "
        "optimization with --recipe=paper.",
        "masked",
    )
    whole_rounds: bool = flag(
        "--nowhole_rounds makes --fill=optimization solve even slots that copies would fill.", True
    )
    towers: Literal["separate", "shared", "individual"] = flag(
        "A fine-tuned tower a view, one for all, or single-photo nets with averaged scores.",
        "shared",
    )
    pooling: Pooling = flag("How photos' embeddings are merged.", "mean")
    attention_units: int = 64
    """The hidden width of attention pooling."""
    pool_over: Literal["sub_bag", "bag", "both"] = flag(
        "Merge within each view, over the whole case, or give the head both.", "sub_bag"
    )
    sub_bag_weight: float = 0.4
    """The factor on each view's embedding, against 1 for the whole bag's, if both are pooled.
    It is lower because only the bags that have a view train that view's weights."""
    head_width: int = flag("Hidden units of the head; 0 for a linear head.", 0, least=0)
    mirror: bool = flag("Also train on photos flipped left to right.", False, needs="backbone")
    hide_rate: float = 0.0
    """The chance that training leaves out each sub-bag, and each photo."""
    balance_classes: bool = False
    """Whether rare classes weigh more in the loss."""
    region_side: int = flag(
        "Also look for small marks, in photos scaled to this long side; 0 for not. By default "
        "with --boxes, and auto tries it on large photos.",
        0,
        least=0,
        below=2049,
        needs="backbone",
    )
    marked_class: int = 1
    """The one of two exclusive classes that a region can show; the other is its absence."""
    whole_weight: float = 0.25
    """The factor on the whole photos' scores, against 1 for any regions' scores. It is low
    because a head on whole photos can memorise the training bags."""
    keeps_classifiers: bool = True
    """Whether the network still has pretraining's classifiers. The paper cuts them off."""
    phases_alone: bool = False
    """Individual nets go on through the nested network's phases, each on single photos."""

    solves_head: bool = False
    """Whether to fit the head as a linear probe, where it is linear and all before it is fixed."""
    tries_names: bool = False
    """Whether a linear probe starts from the classes' names, if its backbone can embed texts."""

    @property
    def uses_class_names(self) -> bool:
        """Whether `tries_names` takes effect: in a probe on means, if the backbone embeds texts."""
        if not (
            self.tries_names and self.is_linear_probe and self.pooling == "mean" and self.backbone
        ):
            return False
        return bool(spec_for(self.backbone).embed_texts)

    @property
    def is_linear_probe(self) -> bool:
        """Whether `solves_head` takes effect: only a linear head learns, and needs no steps."""
        learns_below_head = self.fine_tune or self.region_side or self.pooling == "attention"
        needs_steps = self.fill != "masked" or self.towers != "shared" or self.balance_classes
        is_linear = self.head_width == 0
        return self.solves_head and is_linear and not learns_below_head and not needs_steps

    @property
    def square_side(self) -> int:
        """Returns `region_side`, since this method's regions are the squares of a grid."""
        return self.region_side

    @property
    def has_classifiers(self) -> bool:
        """Whether each tower has a classifier of single photos."""
        return self.towers == "individual" or (self.paper_schedule and self.keeps_classifiers)

    def pooled_embeddings(self, sub_bag_count: int) -> int:
        """Returns how many pooled embeddings the head takes side by side."""
        return {"sub_bag": sub_bag_count, "bag": 1, "both": sub_bag_count + 1}[self.pool_over]

    @property
    def reuses_graphs_across_folds(self) -> bool:
        """Whether all folds can use one traced graph. Class weights differ by fold, so not then."""
        return super().reuses_graphs_across_folds and not self.balance_classes

    @property
    def crops_photos(self) -> bool:
        """Whether photos need a margin for crops, which fine-tuning and the paper's fills take."""
        return self.fine_tune or self.fill != "masked"

    def sampling(self, random_crops: bool = False) -> Sampling:
        """Returns how training draws each bag's instances into its slots."""
        # A copy never changes a max, so max pooling leaves nothing to solve.
        nothing_to_solve = self.fill == "optimization" and self.pooling == "max"
        return Sampling(
            slots=self.slots,
            fill="masked" if nothing_to_solve else self.fill,
            whole_rounds=self.whole_rounds,
            random_crops=random_crops,
            mirror=self.mirror,
            hide_rate=self.hide_rate,
        )
