"""Tiny designs, networks and trials."""

from dataclasses import replace
from functools import cache

import numpy as np

from nested_mil_tf.backbones.catalogue import SMALL_CNN, load_backbone
from nested_mil_tf.calibration.policy.label_rule import LabelRule
from nested_mil_tf.calibration.policy.thresholds import UNREACHABLE
from nested_mil_tf.encoders.vectors import VectorEncoder
from nested_mil_tf.encoders.whole_photos import WholePhotoEncoder
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.methods import CONFIGS
from nested_mil_tf.methods.member import build_member
from nested_mil_tf.tasks import TASKS
from nested_mil_tf.train_loop.board import Board
from nested_mil_tf.train_loop.checkpoint import Checkpoint
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.workspace import Workspace
from tests.tf_records.builders import VECTOR_WIDTH
from tf_records.schema import RecordsInfo, Schema, TargetSpec

IMAGE_SIZE = 16
TUNED_CNN = {"backbone": SMALL_CNN, "image_size": IMAGE_SIZE, "fine_tune": True}


def tiny_config(model="nested", **settings):
    defaults = {"seed": 0, "slots": [3], "epochs": 1, "batch_size": 4, "learning_rate": 1e-2}
    narrow = {"filters": 16} if model == "miml" else {}
    return CONFIGS[model](**defaults | narrow | settings)


def describe(sub_bags, classes, task="one_label", **of_target):
    """Returns a schema of vectors with these numbers of views and classes."""
    names = tuple(f"class{number}" for number in range(classes))
    return Schema(
        targets=(TargetSpec("", task, names, **of_target),),
        input="vectors",
        sub_bags=tuple(f"view{number}" for number in range(sub_bags)),
        feature_width=VECTOR_WIDTH,
        stored_size=IMAGE_SIZE,
    )


def with_target(schema, **changes):
    return replace(schema, targets=(replace(schema.target, **changes),))


def new_network(config, sub_bags, classes, task="one_label"):
    """On the small CNN if the design has a backbone, and otherwise on vectors."""
    schema = describe(sub_bags, classes, task)
    if config.backbone:
        encoder = WholePhotoEncoder.planned(config, small_cnn())
    else:
        encoder = VectorEncoder(config=config, width=VECTOR_WIDTH)
    return build_member(
        config, encoder, TASKS[task](schema.target.classes), schema.sub_bags
    ).network


def model_without_members(schema, target_accuracy=0.95, review_below=UNREACHABLE):
    task = TASKS[schema.target.task](schema.target.classes)
    rule = LabelRule(target_accuracy=target_accuracy, review_below=review_below)
    calibration = replace(task.identity_calibration(), rule=rule)
    return TargetModel(schema, task, [], calibration, [], trained_on=RecordsInfo("bags.csv", 0, ""))


def with_rule(model, **changes):
    rule = replace(model.calibration.rule, **changes)
    return replace(model, calibration=replace(model.calibration, rule=rule))


@cache
def small_cnn(image_size=IMAGE_SIZE):
    return load_backbone(SMALL_CNN, image_size)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def noise_pixels(count, side=IMAGE_SIZE):
    return 255 * np.random.default_rng(0).random((count, side, side, 3), np.float32)


def randomise(variables, scale=0.3):
    """Layers that start at zero would hide faults."""
    for seed, variable in enumerate(variables):
        variable.assign(scale * normal(*variable.shape, seed=100 + seed))


WORD_VECTORS = dict(zip(["the", "dent", "crack"], normal(3, 4), strict=True))


def write_word_vectors(path):
    """In word2vec's binary format if the name ends in .bin, and otherwise as text."""
    lines = [b"3 4"]
    for word, vector in WORD_VECTORS.items():
        values = vector.tobytes() if path.suffix == ".bin" else " ".join(map(str, vector)).encode()
        lines.append(word.encode() + b" " + values)
    path.write_bytes(b"\n".join(lines) + b"\n")
    return str(path)


def open_trial(records, config, folder):
    """A new network, and a trial that trains it on every bag."""
    bags = np.arange(len(records.entries))
    checkpoint, board = Checkpoint(str(folder / "checkpoint")), Board(str(folder / "board"))
    workspace = Workspace(records, bags)
    trial = Trial(config, workspace.encoder(config), workspace, bags, bags[:0], checkpoint, board)
    member = build_member(config, trial.encoder, workspace.task, records.schema.sub_bags)
    trial.track("network", member.network.variables)
    return member.network, trial


def take_steps(steps, phase, layouts):
    """The named values of each step."""
    return [
        steps.read(steps.run(batch, phase.graph_of(layout), 1.0))
        for layout, batch in zip(layouts, phase.feed(layouts), strict=True)
    ]


class Watcher:
    """Tells which of some named layers have changed at all since it last looked."""

    def __init__(self, layers):
        self._layers = layers
        self._seen = self._look()

    def _look(self):
        return {
            name: [weight.tobytes() for weight in layer.get_weights()]
            for name, layer in self._layers.items()
        }

    def moved(self):
        before, self._seen = self._seen, self._look()
        return {name for name in before if before[name] != self._seen[name]}
