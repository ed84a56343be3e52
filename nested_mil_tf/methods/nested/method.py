"""The nested network as a method: its defaults, its limits, and what `auto` may try."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nested_mil_tf.backbones.catalogue import BACKBONES, BackboneSpec, spec_for
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.methods.base import Assignment, Method, Settings, Variation, backbones_to_try
from nested_mil_tf.methods.named_classes import needs_names
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.phases import nested_phases
from nested_mil_tf.methods.nested.region_choices import (
    region_conflicts,
    region_defaults,
    with_region_candidates,
)
from nested_mil_tf.methods.nested.region_network import RegionNetwork
from nested_mil_tf.methods.nested.region_phases import region_phases
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tasks import Task
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.trial import Trial
from tf_records.pipeline.batch_plans import default_slots

_UNEVEN_CLASSES = 5
_FLAGS_OF_STEPS = {"epochs", "batch_size", "learning_rate", "weight_decay", "dropout"}
_MOST_SOLVED_EMBEDDINGS, _MOST_OUTPUTS = 8_000, 50
_LARGER_SIZE = 224
_WIDE_INPUT = 768


class Nested(Method[NestedConfig]):
    def network(
        self,
        config: NestedConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> NestedNetwork:
        if isinstance(encoder, SquareEncoder):
            return RegionNetwork(config, encoder, task, sub_bags, devices)
        return NestedNetwork(config, encoder, task, sub_bags, devices)

    def phases(self, network: NestedNetwork, trial: Trial[NestedConfig]) -> Iterable[Phase]:
        if isinstance(network, RegionNetwork):
            return region_phases(network, trial)
        return nested_phases(network, trial)

    def served(self, config: NestedConfig, variables: Arrays) -> tuple[NestedConfig, Arrays]:
        if config.towers == "individual" or not config.paper_schedule:
            return config, variables
        kept = {name: own for name, own in variables.items() if not name.startswith("classifier")}
        return replace(config, keeps_classifiers=False, dense_layers=False), kept

    def image_size(self, backbone: BackboneSpec, paper: bool) -> int:
        return backbone.paper_size if paper else backbone.photo_size

    def defaults(self, assignment: Assignment, settled: Settings) -> Settings:
        records, backbone = assignment.records, settled.get("backbone")
        own: Settings = {"slots": default_slots(records), "learning_rate": 1e-3, "batch_size": 32}
        # Towers that do not learn would all be the same one.
        own["fine_tune"] = settled.get("towers") == "separate" and bool(backbone)
        fine_tune = settled.get("fine_tune", own["fine_tune"])
        from_scratch = fine_tune and backbone and not spec_for(backbone).pretrained
        own |= region_defaults(assignment, settled)
        if settled["paper_schedule"]:
            own |= {"towers": "separate", "head_width": 1024, "dropout": 0.5, "weight_decay": 0.05}
            if backbone:
                own["dense_layers"] = bool(fine_tune and spec_for(backbone).dense_weights)
                own["fill"] = "optimization" if _can_solve(assignment) else "masked"
            return own | ({"epochs": 20} if from_scratch else {"epochs": 6, "learning_rate": 2e-3})
        fill = settled.get("fill", "masked")
        # Only an affine map keeps a neutral instance neutral.
        own["unit_length"] = bool(backbone) and fill != "optimization"
        own["pool_over"] = "both" if len(records.description.sub_bags) > 1 else "sub_bag"
        if from_scratch:
            epochs = assignment.epochs_for(600, 16, 10, 60)
            return own | {"batch_size": 16, "epochs": epochs, "weight_decay": 0.05}
        if not backbone:
            own["head_width"] = 256
        elif fill == "masked":
            own["hide_rate"] = 0.2
        own["solves_head"] = _can_solve_head(assignment, backbone)
        is_asked = bool(records.description.class_descriptions)
        own["tries_names"] = is_asked or (
            assignment.task.marks_classes and assignment.given["recipe"] == "auto"
        )
        own |= {"epochs": assignment.epochs_for(500, 32, 5, 40), "weight_decay": 1.0}
        if assignment.task.marks_classes:
            return own
        return own | _for_regression(records.description.feature_width)

    def conflicts(self, assignment: Assignment, config: NestedConfig) -> Iterator[str]:
        solves = config.fill == "optimization"
        if solves and not config.backbone:
            yield (
                "--fill=optimization solves for pixels, and these records hold feature vectors. "
                "Use --fill=masked, which gives what a perfect solve would."
            )
        if solves and config.pooling == "attention":
            yield (
                "--fill=optimization makes instances that are neutral for the mean, not for "
                "--pooling=attention. Use --pooling=mean, or --fill=masked."
            )
        if solves and assignment.given["placement"] == "replicas":
            yield "--fill=optimization keeps its solutions in one process. Use --placement=towers."
        if not solves and not config.whole_rounds:
            yield "--nowhole_rounds is for --fill=optimization. Add that, or remove it."
        if assignment.given.get("towers") == "separate" and not config.fine_tune:
            yield (
                "--towers=separate needs a backbone that learns: frozen towers would all be the "
                "same one. Remove it, or give photos and --fine_tune."
            )
        yield from region_conflicts(assignment, config)
        if config.privileged != "none" and config.towers == "individual":
            yield "--towers=individual has no case loss for a slack stream. Use --privileged=none."

    def encoders_to_try(self, assignment: Assignment, start: NestedConfig) -> list[Settings]:
        listed = [(spec, size) for spec in BACKBONES for size in spec.searched_photo_sizes]
        # Another backbone is likelier to help than another size.
        listed.sort(key=lambda pair: pair[0].searched_photo_sizes.index(pair[1]))
        # The backbone that knows the names has seen the photos in earlier rounds.
        if assignment.records.description.class_descriptions:
            listed.sort(key=lambda pair: not pair[0].embed_texts)
        if name := assignment.given.get("backbone"):
            listed = [(spec_for(name), size) for size in (start.image_size, _LARGER_SIZE)]
        return with_region_candidates(assignment, start, backbones_to_try(assignment, listed))

    def variations(self, assignment: Assignment, start: NestedConfig) -> list[Variation]:
        records = assignment.records
        if start.region_side:
            is_unsure = assignment.task.is_either_or and start.privileged != "boxes"
            other = {"marked_class": 1 - start.marked_class}
            return [Variation(is_unsure, "regions that show the other class", other)]
        several, masked = len(records.description.sub_bags) > 1, start.fill == "masked"
        sizes = records.targets(records.labelled("train")).sum(axis=0)
        uneven = len(sizes) > 0 and sizes.max() > _UNEVEN_CLASSES * sizes.min()
        several_a_bag = bool(records.counts.max() > 1)
        steps = not start.is_solved
        regresses = steps and not assignment.task.marks_classes
        closer = {"learning_rate": 3 * start.learning_rate, "weight_decay": start.weight_decay / 10}
        linear = {"head_width": 0, "dropout": 0.0, "weight_decay": 10.0}
        return [
            Variation(regresses, "a closer fit", closer),
            Variation(regresses and start.head_width > 0, "a linear head", linear),
            Variation(several_a_bag, "max pooling", {"pooling": "max"}),
            Variation(several_a_bag and masked, "attention pooling", {"pooling": "attention"}),
            Variation(uneven and steps, "rare classes weighted", {"balance_classes": True}),
            Variation(several and start.fine_tune, "separate towers", {"towers": "separate"}),
        ]


def _can_solve(assignment: Assignment) -> bool:
    given = assignment.given
    return given.get("pooling") != "attention" and given["placement"] != "replicas"


def _can_solve_head(assignment: Assignment, backbone: str | None) -> bool:
    """Not if a flag or a slack stream asks for steps, nor if steps would be quicker."""
    records, given = assignment.records, assignment.given
    has_captions = any(entry.has_captions for entry in assignment.training_entries)
    if _FLAGS_OF_STEPS & given.keys() or (has_captions and given.get("privileged") != "none"):
        return False
    embeddings = len(records.labelled("train", "validation")) * (records.counts.shape[1] + 1)
    is_small = embeddings <= _MOST_SOLVED_EMBEDDINGS and assignment.task.outputs <= _MOST_OUTPUTS
    is_small |= needs_names(records)
    return is_small and not (backbone and spec_for(backbone).flattened)


def _for_regression(feature_width: int | None) -> Settings:
    """A class's loss fades once it is right, but a squared error goes on fitting noise.

    So a wide input, such as a backbone's, learns gently. A few features need larger weights.
    """
    haste = float(np.clip((_WIDE_INPUT / (feature_width or _WIDE_INPUT)) ** 0.5, 1, 10))
    return {"learning_rate": 5e-4 * haste, "weight_decay": 5.0 / haste}


METHOD = Nested()
