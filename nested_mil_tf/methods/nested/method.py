"""The nested network as a method: its defaults, its limits, and what `auto` may try."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nested_mil_tf.backbones.catalogue import BACKBONES, BackboneSpec, spec_for
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.layers.scaling import Standardising
from nested_mil_tf.methods.base import (
    LearningProblem,
    Method,
    Settings,
    Variation,
    backbones_to_try,
)
from nested_mil_tf.methods.named_classes import needs_class_descriptions
from nested_mil_tf.methods.nested.array_network import ArrayNetwork
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.region_choices import (
    region_conflicts,
    region_defaults,
    region_variations,
    with_region_encoders,
)
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tasks import Task
from tf_records.pipeline.batch_plans import default_slots
from tf_records.records import Records

if TYPE_CHECKING:
    from nested_mil_tf.methods.nested.network import NestedNetwork
    from nested_mil_tf.train_loop.phase import Phase
    from nested_mil_tf.train_loop.trial import Trial

_BATCH_SIZE = 32
_BATCH_SIZE_FROM_SCRATCH = 16
# Classes are uneven if the largest has this many times the bags of the smallest.
_UNEVEN_CLASSES = 5
# A linear probe takes no gradient steps, so giving any of these options rules it out.
_FLAGS_OF_STEPS = {"epochs", "batch_size", "learning_rate", "weight_decay", "dropout"}
# A linear probe's solver keeps a byte for each pooled feature: about 4 GB for a wide backbone.
_MOST_PROBE_EMBEDDINGS = 2_500_000
# With more outputs than this, steps are quicker than a linear probe.
_MOST_PROBE_OUTPUTS = 50
# The second image size that `auto` tries with the user's own backbone.
_LARGER_SIZE = 224
_TYPICAL_BACKBONE_WIDTH = 768
# An epoch of fine-tuning, counted in forward passes over the photos.
_PASSES_TO_TUNE_THE_TOP = 1
_PASSES_TO_TRAIN_FROM_SCRATCH = 4
_PASSES_OF_THE_PAPERS_PHASES = 6


class Nested(Method[NestedConfig]):
    """The `Method` of --model=nested."""

    has_sampling_protocol = True

    def network(
        self,
        config: NestedConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> NestedNetwork:
        """Returns the plain network, or the one with regions if the encoder gives squares."""
        from nested_mil_tf.methods.nested.network import NestedNetwork
        from nested_mil_tf.methods.nested.region_network import RegionNetwork

        if isinstance(encoder, SquareEncoder):
            return RegionNetwork(config, encoder, task, sub_bags, devices)
        return NestedNetwork(config, encoder, task, sub_bags, devices)

    def has_array_form(self, config: NestedConfig) -> bool:
        """Whether one head takes the pooled features of whole photos, or vectors, as they come."""
        return not (config.fine_tune or config.region_side or config.has_classifiers)

    def array_network(
        self,
        config: NestedConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        weights: Arrays,
    ) -> ArrayNetwork:
        width = encoder.feature_width
        return ArrayNetwork.stored(config, width, task.outputs, len(sub_bags), weights)

    def unsolved_probe(
        self, config: NestedConfig, sub_bags: Sequence[str], standardising: Standardising
    ) -> ArrayNetwork:
        return ArrayNetwork.headless(config, len(sub_bags), standardising)

    def phases(self, network: NestedNetwork, trial: Trial[NestedConfig]) -> Iterable[Phase]:
        """Returns the plain network's schedule, or the one that trains the regions first."""
        from nested_mil_tf.methods.nested.phases import nested_phases
        from nested_mil_tf.methods.nested.region_network import RegionNetwork
        from nested_mil_tf.methods.nested.region_phases import region_phases

        if isinstance(network, RegionNetwork):
            return region_phases(network, trial)
        return nested_phases(network, trial)

    def passes_to_fine_tune(self, config: NestedConfig) -> int:
        assert config.backbone
        if not spec_for(config.backbone).pretrained:
            return config.epochs * _PASSES_TO_TRAIN_FROM_SCRATCH
        if config.paper_schedule:
            return config.epochs * _PASSES_OF_THE_PAPERS_PHASES
        return config.epochs * _PASSES_TO_TUNE_THE_TOP

    def served(self, config: NestedConfig, variables: Arrays) -> tuple[NestedConfig, Arrays]:
        """Cuts off pretraining's classifiers, unless they are the model, as in individual nets."""
        if config.towers == "individual" or not config.paper_schedule:
            return config, variables
        kept = {
            name: array for name, array in variables.items() if not name.startswith("classifier")
        }
        return replace(config, keeps_classifiers=False, dense_layers=False), kept

    def image_size(self, backbone: BackboneSpec, paper: bool) -> int:
        """Returns the backbone's size for whole photos, or its size for the paper's recipe."""
        return backbone.paper_size if paper else backbone.photo_size

    def defaults(self, problem: LearningProblem, settled: Settings) -> Settings:
        """Returns the paper's settings for its recipe, and otherwise ours for small data."""
        backbone = settled.get("backbone")
        defaults: Settings = {
            "slots": default_slots(problem.records),
            "learning_rate": 1e-3,
            "batch_size": _BATCH_SIZE,
            # Separate towers that do not learn would all be the same one.
            "fine_tune": settled.get("towers") == "separate" and bool(backbone),
            **region_defaults(problem, settled),
        }
        tuned_backbone = None
        if backbone and settled.get("fine_tune", defaults["fine_tune"]):
            tuned_backbone = spec_for(backbone)
        if settled["paper_schedule"]:
            return defaults | _paper_defaults(problem, settled, tuned_backbone)
        return defaults | _our_defaults(problem, settled, tuned_backbone)

    def conflicts(self, problem: LearningProblem, config: NestedConfig) -> Iterator[str]:
        """Refuses a fill, towers, regions or privileged data that the other flags rule out."""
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
        if solves and problem.given["placement"] == "replicas":
            yield "--fill=optimization keeps its solutions in one process. Use --placement=towers."
        if not solves and not config.whole_rounds:
            yield "--nowhole_rounds is for --fill=optimization. Add that, or remove it."
        if problem.given.get("towers") == "separate" and not config.fine_tune:
            yield (
                "--towers=separate needs a backbone that learns: frozen towers would all be the "
                "same one. Remove it, or give photos and --fine_tune."
            )
        yield from region_conflicts(problem, config)
        if config.privileged != "none" and config.towers == "individual":
            yield "--towers=individual has no case loss for a slack stream. Use --privileged=none."

    def encoder_changes_to_try(
        self, problem: LearningProblem, start: NestedConfig
    ) -> list[Settings]:
        """Returns the user's backbone at two sizes, or else the catalogue's backbones.

        `with_region_encoders` adds encoders with regions, or puts them in these ones' place.
        """
        if name := problem.given.get("backbone"):
            listed = [(spec_for(name), size) for size in (start.image_size, _LARGER_SIZE)]
        else:
            listed = [(spec, size) for spec in BACKBONES for size in spec.searched_photo_sizes]
            # Every backbone's first size comes first: another backbone is likelier to help than
            # another size.
            listed.sort(key=lambda pair: pair[0].searched_photo_sizes.index(pair[1]))
            if problem.records.schema.target.class_descriptions:
                # A backbone that embeds texts goes first. Earlier rounds of labelling used it for
                # the descriptions, so it has embedded these photos before.
                listed.sort(key=lambda pair: not pair[0].embed_texts)
        return with_region_encoders(problem, start, backbones_to_try(problem, listed))

    def variations(self, problem: LearningProblem, start: NestedConfig) -> list[Variation]:
        """Returns other heads, poolings, class weights and towers; with regions, only theirs."""
        if start.region_side:
            return region_variations(problem, start)
        records = problem.records
        has_several_instances = bool(records.counts.max() > 1)
        takes_steps = not start.is_linear_probe
        regresses_by_steps = takes_steps and not problem.task.marks_classes
        # An amount starts with a low rate and strong decay (`_regression_defaults`).
        closer_fit = {
            "learning_rate": 3 * start.learning_rate,
            "weight_decay": start.weight_decay / 10,
        }
        return [
            Variation(suits=regresses_by_steps, label="a closer fit", changes=closer_fit),
            Variation(
                suits=regresses_by_steps and start.head_width > 0,
                label="a linear head",
                changes={"head_width": 0, "dropout": 0.0, "weight_decay": 10.0},
            ),
            Variation(suits=has_several_instances, label="max pooling", changes={"pooling": "max"}),
            Variation(
                suits=has_several_instances and start.fill == "masked",
                label="attention pooling",
                changes={"pooling": "attention"},
            ),
            Variation(
                suits=takes_steps and _has_uneven_classes(records),
                label="rare classes weighted",
                changes={"balance_classes": True},
            ),
            Variation(
                suits=len(records.schema.sub_bags) > 1 and start.fine_tune,
                label="separate towers",
                changes={"towers": "separate"},
            ),
        ]


def _paper_defaults(
    problem: LearningProblem, settled: Settings, tuned_backbone: BackboneSpec | None
) -> Settings:
    """Returns the paper's design: separate towers, a hidden layer, and neutral instances.

    `tuned_backbone` is None unless the backbone learns. The paper gives no widths or rates.
    """
    defaults: Settings = {
        "towers": "separate",
        "head_width": 1024,
        "dropout": 0.5,
        "weight_decay": 0.05,
    }
    if settled.get("backbone"):
        given = problem.given
        # `Nested.conflicts` refuses neutral instances with either of these options.
        can_solve = given.get("pooling") != "attention" and given["placement"] != "replicas"
        defaults["fill"] = "optimization" if can_solve else "masked"
        defaults["dense_layers"] = bool(tuned_backbone and tuned_backbone.dense_weights)
    if tuned_backbone and not tuned_backbone.pretrained:
        return defaults | {"epochs": 20}
    return defaults | {"epochs": 6, "learning_rate": 2e-3}


def _our_defaults(
    problem: LearningProblem, settled: Settings, tuned_backbone: BackboneSpec | None
) -> Settings:
    """Returns settings for hundreds of bags: shared towers, and a small head with strong decay.

    `tuned_backbone` is None unless the backbone learns.
    """
    schema = problem.records.schema
    backbone = settled.get("backbone")
    fill = settled.get("fill", "masked")
    defaults: Settings = {
        # Scaling each embedding to one length is not linear, so a neutral instance would then
        # differ from its sub-bag's mean.
        "unit_length": bool(backbone) and fill != "optimization",
        "pool_over": "both" if len(schema.sub_bags) > 1 else "sub_bag",
    }
    if tuned_backbone and not tuned_backbone.pretrained:
        batch_size = _BATCH_SIZE_FROM_SCRATCH
        epochs = problem.epochs_for(steps=600, batch_size=batch_size, least=10, most=60)
        return defaults | {"batch_size": batch_size, "epochs": epochs, "weight_decay": 0.05}

    if not backbone:
        defaults["head_width"] = 256
    elif fill == "masked":
        defaults["hide_rate"] = 0.2
    auto_may_try_names = problem.task.marks_classes and problem.given["recipe"] == "auto"
    defaults |= {
        "solves_head": _suits_linear_probe(problem, backbone),
        "tries_names": bool(schema.target.class_descriptions) or auto_may_try_names,
        "epochs": problem.epochs_for(steps=500, batch_size=_BATCH_SIZE, least=5, most=40),
        "weight_decay": 1.0,
    }
    if not problem.task.marks_classes:
        defaults |= _regression_defaults(schema.feature_width)
    return defaults


def _suits_linear_probe(problem: LearningProblem, backbone: str | None) -> bool:
    """Whether to fit the head as a linear probe, by a solver and not by gradient steps.

    Steps are needed for an option such as --epochs, and to learn from captions. They also suit
    huge data or many classes, which take a probe only if they must lean on class descriptions.
    """
    records = problem.records
    given = problem.given
    if _FLAGS_OF_STEPS & given.keys():
        return False
    has_captions = any(entry.has_captions for entry in problem.training_entries)
    if has_captions and given.get("privileged") != "none":
        return False
    if backbone and spec_for(backbone).flattened:
        return False  # Its embedding is a whole feature map.
    embeddings_a_bag = records.counts.shape[1] + 1  # Each view's, and the whole bag's.
    embeddings = len(records.labelled("train", "validation")) * embeddings_a_bag
    is_small = embeddings <= _MOST_PROBE_EMBEDDINGS and problem.task.outputs <= _MOST_PROBE_OUTPUTS
    return is_small or needs_class_descriptions(records)


def _regression_defaults(feature_width: int | None) -> Settings:
    """Returns the learning rate and weight decay for an amount. Photos have no `feature_width`.

    A class's loss fades once it is right, but a squared error goes on fitting noise. So a wide
    input, such as a backbone's, gets a low rate and strong decay. An input of few features needs
    larger weights, so its rate is raised and its decay lowered, by up to ten times.
    """
    narrowness = _TYPICAL_BACKBONE_WIDTH / (feature_width or _TYPICAL_BACKBONE_WIDTH)
    speed_up = float(np.clip(narrowness**0.5, 1, 10))
    return {"learning_rate": 5e-4 * speed_up, "weight_decay": 5.0 / speed_up}


def _has_uneven_classes(records: Records) -> bool:
    """Whether one class has several times the training bags of another. An amount has none."""
    sizes = records.label_matrix(records.labelled("train")).sum(axis=0)
    return len(sizes) > 0 and sizes.max() > _UNEVEN_CLASSES * sizes.min()


METHOD = Nested()
