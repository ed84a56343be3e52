"""Real photos a second while every layer learns. Both sides' photos are decoded beforehand."""

import numpy as np

from benchmarks.benchmark import Conditions, Row
from benchmarks.manifests import read_manifest, some_bags
from benchmarks.measuring import median_seconds, separate_process
from benchmarks.training_parts import open_trial, records_of, take_steps
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.phases import nested_phases
from nested_mil_tf.train_loop.steps import Steps

_SIDE = 96


def run(conditions: Conditions) -> list[Row]:
    """Times our steps and PyTorch's on the same batches."""
    ours = TuningSteps(conditions)
    arguments = (ours.manifest, ours.bag_ids_by_batch, _SIDE, conditions.precision)
    with separate_process("benchmarks.peers.mvcnn_training:steps_on", *arguments) as peer:
        our_seconds, peer_seconds = median_seconds(ours, peer, repeats=conditions.repeats)
    return [
        Row(
            work="Fine-tuning",
            against="PyTorch, with batch norm folded",
            ours=ours.photo_count / our_seconds,
            peer=ours.photo_count / peer_seconds,
            unit="photos/s",
            at_least=1,
            sizes=ours.sizes,
        )
    ]


class TuningSteps:
    """Our steps on every layer of one ResNet-18 that all views share, as in an MVCNN.

    A call takes a step on each of the same few batches, cropping included.
    """

    def __init__(self, conditions: Conditions) -> None:
        self.manifest = some_bags(read_manifest(conditions.shapes), conditions.size(128, smoke=8))
        records = records_of(self.manifest, conditions.scratch)
        config = NestedConfig(
            seed=0,
            slots=records.counts.max(axis=0).tolist(),
            epochs=1,
            batch_size=16,
            learning_rate=1e-3,
            backbone="resnet18",
            image_size=_SIDE,
            fine_tune=True,
            paper_schedule=True,
            precision=conditions.precision,
            pooling="max",
            pool_over="bag",
        )
        network, trial = open_trial(records, config, conditions.scratch)
        assert isinstance(network, NestedNetwork)
        self.blocks = network.towers[0].blocks
        phases = nested_phases(network, trial)
        self._phase = next(phase for phase in phases if phase.name == "phase 1")
        self._steps = Steps(self._phase)
        # In a sample this small, only the bags with every view are enough to fill their batches.
        epoch = self._phase.plan_epoch(np.random.default_rng(0))
        self._plans = [plan for plan in epoch if all(plan.configuration)]
        self.bag_ids_by_batch = [
            [records.entries[bag].id for bag in plan.bags] for plan in self._plans
        ]
        self.photo_count = sum(len(plan.rows) for plan in self._plans)
        self.sizes = (
            f"ResNet-18 at {_SIDE} px, {self.photo_count} photos in {len(self._plans)} steps"
        )

    def __call__(self) -> None:
        batches = self._steps.inputs(self._plans)
        take_steps(self._steps, self._phase, zip(self._plans, batches, strict=True))
