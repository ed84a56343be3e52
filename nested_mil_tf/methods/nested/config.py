"""The nested network's own settings."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.settings import flag
from tf_records.pipeline.batch_plans import Sampling
from tf_records.pipeline.filling import Fill

Pooling = Literal["mean", "max", "attention"]


@dataclass(frozen=True, kw_only=True)
class NestedConfig(ModelConfig):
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
    pool_over: Literal["sub_bag", "bag", "both"] = flag(
        "Merge within each view, over the whole case, or give the head both.", "sub_bag"
    )
    sub_bag_weight: float = 0.4
    """Beside the whole bag's embedding, a sub-bag's has few bags to learn from, and counts less."""
    head_width: int = flag("Hidden units of the head; 0 for a linear head.", 0, least=0)
    mirror: bool = flag("Also train on photos flipped left to right.", False, needs="backbone")
    hide_rate: float = 0.0
    balance_classes: bool = False
    region_side: int = flag(
        "Also look for small marks, in photos scaled to this long side; 0 for not. By default "
        "with --boxes, and auto tries it on large photos.",
        0,
        least=0,
        below=2049,
        needs="backbone",
    )
    marked_class: int = 1
    """Of two exclusive classes, the one that a region can show; the other is its absence."""
    whole_weight: float = 0.25
    """Beside regions, a photo's whole embedding can learn its training bags by heart."""
    keeps_classifiers: bool = True
    """Pretraining's; the paper cuts them off."""
    phases_alone: bool = False
    """Individual nets go on through the nested network's phases, each on single photos."""

    solves_head: bool = False
    """Where it is linear, and all before it is fixed."""
    tries_names: bool = False
    """Whether a solved head starts from the classes' names, if its backbone knows names."""

    @property
    def reads_names(self) -> bool:
        may = self.tries_names and self.is_solved and self.pooling == "mean"
        return bool(may and self.backbone and spec_for(self.backbone).embed_texts)

    @property
    def is_solved(self) -> bool:
        is_fixed = not (self.fine_tune or self.region_side or self.pooling == "attention")
        is_plain = self.fill == "masked" and self.towers == "shared" and not self.balance_classes
        return self.solves_head and is_fixed and is_plain and not self.head_width

    @property
    def square_side(self) -> int:
        return self.region_side

    @property
    def has_classifiers(self) -> bool:
        return self.towers == "individual" or (self.paper_schedule and self.keeps_classifiers)

    @property
    def shares_graphs(self) -> bool:
        """Class weights are a fold's own."""
        return super().shares_graphs and not self.balance_classes

    @property
    def crops_photos(self) -> bool:
        return self.fine_tune or self.fill != "masked"

    def sampling(self, random_crops: bool = False) -> Sampling:
        # A copy never changes a max, so max pooling leaves nothing to solve.
        nothing_to_solve = self.fill == "optimization" and self.pooling == "max"
        fill = "masked" if nothing_to_solve else self.fill
        return Sampling(
            self.slots, fill, self.whole_rounds, random_crops, self.mirror, self.hide_rate
        )
