"""MIML-FCN+ as a method: its defaults, its limits, and what `auto` may try."""

import math
from collections.abc import Iterable, Iterator, Sequence

from nested_mil_tf.backbones.catalogue import BACKBONES, BackboneSpec, spec_for
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.methods.base import Assignment, Method, Settings, Variation, backbones_to_try
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.methods.miml.phases import miml_phases
from nested_mil_tf.tasks import Task
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.trial import Trial
from tf_records.pipeline.batch_plans import default_slots
from tf_records.records import Records

_MOST_VECTORS = 500
_RARE_LABEL_SHARE = 0.15


class Miml(Method[MimlConfig]):
    def network(
        self,
        config: MimlConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> MimlNetwork:
        return MimlNetwork(config, encoder, task)

    def phases(self, network: MimlNetwork, trial: Trial[MimlConfig]) -> Iterable[Phase]:
        return miml_phases(network, trial)

    def image_size(self, backbone: BackboneSpec, paper: bool) -> int:
        return backbone.region_size

    def defaults(self, assignment: Assignment, settled: Settings) -> Settings:
        records, on_photos = assignment.records, "backbone" in settled
        own: Settings = {"batch_size": 16, "weight_decay": 0.05}
        if any(entry.has_proposals for entry in assignment.training_entries):
            own["regions"] = "proposals"
        if any(entry.has_boxes for entry in assignment.training_entries):
            own["privileged"] = "boxes"
        if on_photos:
            epochs = assignment.epochs_for(800, 16, 4, 24)
            own |= {"slots": default_slots(records), "learning_rate": 2e-3, "epochs": epochs}
        else:
            slots = records.counts.max(axis=0).clip(max=_MOST_VECTORS).tolist()
            own |= {"slots": slots, "learning_rate": 3e-3, "epochs": 20}
        if on_photos and spec_for(settled["backbone"]).dense_weights:
            own |= {"dense_layers": True, "roi_bins": 7}
            # A photo's pooled regions take 70 MB, and the backward pass keeps several copies.
            own |= {"batch_size": 2} if settled.get("fine_tune") else {}
        if settled["paper_schedule"]:
            return own | {"filters": 2048, "learning_rate": 3e-4, "ends_on_all_bags": True}
        if not on_photos:
            own |= {"dropout": 0.2, "feature_noise": 0.5, "feature_limit": 3.0}
            if settled.get("layer_pairs") != 0:
                return own | {"pool_filters": True}
        elif _has_rare_labels(records):
            # With few positives a label, a hidden layer overfits and negatives swamp the square
            # loss.
            own |= {"layer_pairs": 0, "loss": "logistic", "unit_length": True}
        return own | {"warm_up_epochs": _warm_up_epochs((own | settled)["epochs"])}

    def conflicts(self, assignment: Assignment, config: MimlConfig) -> Iterator[str]:
        if not assignment.task.marks_classes:
            yield (
                "--model=miml finds the instances that show each label, and can't give "
                f"{assignment.task.noun}. Use --model=nested."
            )
        has_proposals = any(entry.has_proposals for entry in assignment.training_entries)
        if config.regions == "proposals" and not has_proposals:
            yield "--regions=proposals: the records have none. Give `records` --proposals."
        if assignment.given["placement"] == "towers":
            yield "--placement=towers is for the nested model. Use --placement=replicas."

    def encoders_to_try(self, assignment: Assignment, start: MimlConfig) -> list[Settings]:
        listed = [(spec, size) for spec in BACKBONES for size in spec.searched_region_sizes]
        if name := assignment.given.get("backbone"):
            listed = [(spec_for(name), start.image_size)]
        changes = backbones_to_try(assignment, listed)
        if spec_for(changes[0]["backbone"]).has_coarse_map and not start.dense_layers:
            changes.insert(1, changes[0] | {"deep_regions": False})
        return changes

    def variations(self, assignment: Assignment, start: MimlConfig) -> list[Variation]:
        task, photos, pooled = assignment.task, bool(start.backbone), start.pool_filters
        two_classes = task.is_either_or
        by_scores = {"pool_filters": False, "warm_up_epochs": _warm_up_epochs(start.epochs)}
        plain = {"feature_noise": 0.0, "feature_limit": None}
        first_class = f"instances that show {task.classes[0]!r}"
        return [
            Variation(two_classes and not pooled, first_class, {"marked_class": 0}),
            Variation(photos, "one layer pair", {"layer_pairs": 1}),
            Variation(photos, "stronger weight decay", {"weight_decay": 1.0}),
            Variation(not photos, "without noise or limit", plain),
            Variation(pooled, "the max of scores", by_scores),
            Variation(pooled and not two_classes, "two layer pairs", {"layer_pairs": 2}),
            Variation(not (photos or two_classes), "longer", {"epochs": 2 * start.epochs}),
            Variation(not (photos or two_classes), "the neighbour graph", {"neighbours": 5}),
        ]


def _has_rare_labels(records: Records) -> bool:
    targets = records.targets(records.labelled("train"))
    return targets.sum() < _RARE_LABEL_SHARE * targets.size


def _warm_up_epochs(epochs: int) -> int:
    return math.ceil(epochs / 10)


METHOD = Miml()
