"""MIML-FCN+ as a method: its defaults, its limits, and what `auto` may try."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from nested_mil_tf.backbones.catalogue import BACKBONES, BackboneSpec, spec_for
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.methods.base import (
    LearningProblem,
    Method,
    Settings,
    Variation,
    backbones_to_try,
)
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.tasks import Task
from tf_records.pipeline.batch_plans import default_slots
from tf_records.records import Records

if TYPE_CHECKING:
    from nested_mil_tf.methods.miml.network import MimlNetwork
    from nested_mil_tf.train_loop.phase import Phase
    from nested_mil_tf.train_loop.trial import Trial

# The paper's choices, from section 5.2.
_PAPER_MOST_INSTANCES = 500
_PAPER_FILTERS = 2048
_PAPER_NEIGHBOURS = 5

_BATCH_SIZE = 16
_RARE_LABEL_SHARE = 0.15
_EPOCHS_PER_WARM_UP_EPOCH = 10
# An epoch of fine-tuning, counted in forward passes over the photos.
_PASSES_TO_TUNE_EVERY_BLOCK = 4


class Miml(Method[MimlConfig]):
    """The `Method` of --model=miml."""

    def network(
        self,
        config: MimlConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> MimlNetwork:
        """Returns a `MimlNetwork`. It ignores views, and has no towers to place on `devices`."""
        from nested_mil_tf.methods.miml.network import MimlNetwork

        return MimlNetwork(config, encoder, task)

    def phases(self, network: MimlNetwork, trial: Trial[MimlConfig]) -> Iterable[Phase]:
        from nested_mil_tf.methods.miml.phases import miml_phases

        return miml_phases(network, trial)

    def passes_to_fine_tune(self, config: MimlConfig) -> int:
        """Counts the warm-up too, since every block learns from the first step."""
        return (config.warm_up_epochs + config.epochs) * _PASSES_TO_TUNE_EVERY_BLOCK

    def image_size(self, backbone: BackboneSpec, paper: bool) -> int:
        """Returns the backbone's size for regions, which is the same in every recipe."""
        return backbone.region_size

    def defaults(self, problem: LearningProblem, settled: Settings) -> Settings:
        """Returns settings that use the records' proposals and boxes, and suit their instances."""
        is_on_photos = "backbone" in settled
        defaults: Settings = {"batch_size": _BATCH_SIZE, "weight_decay": 0.05}
        if any(entry.has_proposals for entry in problem.training_entries):
            defaults["regions"] = "proposals"
        if any(entry.has_boxes for entry in problem.training_entries):
            defaults["privileged"] = "boxes"
        if is_on_photos:
            defaults |= _photo_defaults(problem, settled)
        else:
            defaults |= _vector_defaults(problem.records)
        if settled["paper_schedule"]:
            paper = {"filters": _PAPER_FILTERS, "learning_rate": 3e-4, "ends_on_all_bags": True}
            return defaults | paper

        # The rest departs from the paper, for data sets far smaller than its own.
        if not is_on_photos:
            defaults |= {"dropout": 0.2, "feature_noise": 0.5, "feature_limit": 3.0}
            if settled.get("layer_pairs") != 0:
                # Each filter takes its max from an instance of its own, so many instances get a
                # gradient from the start, and no warm-up is needed.
                return defaults | {"pool_filters": True}
        elif _has_rare_labels(problem.records):
            # With few positives a label, a hidden layer overfits and negatives swamp the square
            # loss.
            defaults |= {"layer_pairs": 0, "loss": "logistic", "unit_length": True}
        epochs = (defaults | settled)["epochs"]
        return defaults | {"warm_up_epochs": _warm_up_epochs(epochs)}

    def conflicts(self, problem: LearningProblem, config: MimlConfig) -> Iterator[str]:
        """Refuses an amount, proposals that the records lack, and a device for each tower."""
        if not problem.task.marks_classes:
            yield (
                "--model=miml finds the instances that show each label, and can't give "
                f"{problem.task.noun}. Use --model=nested."
            )
        has_proposals = any(entry.has_proposals for entry in problem.training_entries)
        if config.regions == "proposals" and not has_proposals:
            yield "--regions=proposals: the records have none. Give `records` --proposals."
        if problem.given["placement"] == "towers":
            yield "--placement=towers is for the nested model. Use --placement=replicas."

    def encoder_changes_to_try(self, problem: LearningProblem, start: MimlConfig) -> list[Settings]:
        """Returns the user's backbone, or else the catalogue's that suit regions.

        The cheapest comes first, since its fine maps also show the smallest marks, and then the
        strongest. A convolutional first one is also offered without `deep_regions`, unless the
        config has its dense layers.
        """
        if name := problem.given.get("backbone"):
            listed = [(spec_for(name), start.image_size)]
        else:
            cheapest, *others = BACKBONES
            specs = [cheapest, *sorted(others, key=lambda spec: -spec.strength)]
            listed = [(spec, size) for spec in specs for size in spec.searched_region_sizes]
        encoders = backbones_to_try(problem, listed)
        if spec_for(encoders[0]["backbone"]).has_coarse_map and not start.dense_layers:
            encoders.insert(1, encoders[0] | {"deep_regions": False})
        return encoders

    def variations(self, problem: LearningProblem, start: MimlConfig) -> list[Variation]:
        """Returns changes to the marked class, the stream's shape, regularisation and epochs.

        Several undo a guess that `defaults` made. `auto` skips any that leaves `start` as it is.
        A layer pair is the paper's fully connected layer with its ReLU. The neighbour graph lets
        each instance draw on the nearest ones of its bag.
        """
        task = problem.task
        is_on_photos = bool(start.backbone)
        is_multi_label_vectors = not is_on_photos and not task.is_either_or
        return [
            # Of two exclusive classes, instances show only one, by default the second. Try the
            # first, unless filters are pooled: a classifier after the max can learn either sign.
            Variation(
                suits=task.is_either_or and not start.pool_filters,
                label=f"instances that show {task.classes[0]!r}",
                changes={"marked_class": 0},
            ),
            # Photos with rare labels start without any layer pair.
            Variation(suits=is_on_photos, label="one layer pair", changes={"layer_pairs": 1}),
            Variation(
                suits=is_on_photos, label="stronger weight decay", changes={"weight_decay": 1.0}
            ),
            # Feature vectors start with noise added, and with extreme values clipped.
            Variation(
                suits=not is_on_photos,
                label="without noise or limit",
                changes={"feature_noise": 0.0, "feature_limit": None},
            ),
            # The paper's pooling, in place of the max of each filter. It needs the warm-up.
            Variation(
                suits=start.pool_filters,
                label="the max of scores",
                changes={"pool_filters": False, "warm_up_epochs": _warm_up_epochs(start.epochs)},
            ),
            Variation(
                suits=start.pool_filters and not task.is_either_or,
                label="two layer pairs",
                changes={"layer_pairs": 2},
            ),
            Variation(
                suits=is_multi_label_vectors, label="longer", changes={"epochs": 2 * start.epochs}
            ),
            Variation(
                suits=is_multi_label_vectors,
                label="the neighbour graph",
                changes={"neighbours": _PAPER_NEIGHBOURS},
            ),
        ]


def _photo_defaults(problem: LearningProblem, settled: Settings) -> Settings:
    """Returns the settings for regions of photos."""
    defaults: Settings = {
        "slots": default_slots(problem.records),
        "learning_rate": 2e-3,
        "epochs": problem.epochs_for(steps=800, batch_size=_BATCH_SIZE, least=4, most=24),
    }
    defaults |= region_pooling_defaults(settled["backbone"])
    if defaults.get("dense_layers") and settled.get("fine_tune"):
        # A photo's pooled regions take 70 MB, and the backward pass keeps several copies.
        defaults["batch_size"] = 2
    return defaults


def region_pooling_defaults(backbone: str) -> Settings:
    """Returns Fast R-CNN's ROI pooling for a backbone that has dense layers, as VGG16 does.

    Those layers make each region costly, and the smallest squares are too small for 7 x 7 bins.
    """
    if not spec_for(backbone).dense_weights:
        return {}
    return {"dense_layers": True, "roi_bins": 7, "window_shapes": "rectangles"}


def _vector_defaults(records: Records) -> Settings:
    """Returns the settings for bags of vectors: a slot for each, up to the paper's 500 a view."""
    slots = records.counts.max(axis=0).clip(max=_PAPER_MOST_INSTANCES).tolist()
    return {"slots": slots, "learning_rate": 3e-3, "epochs": 20}


def _has_rare_labels(records: Records) -> bool:
    """Whether the average label is on only a small share of the training bags."""
    labels = records.label_matrix(records.labelled("train"))
    return labels.sum() < _RARE_LABEL_SHARE * labels.size


def _warm_up_epochs(epochs: int) -> int:
    """Returns how many epochs pool by the mean, before `epochs` that pool by the max."""
    return math.ceil(epochs / _EPOCHS_PER_WARM_UP_EPOCH)


METHOD = Miml()
