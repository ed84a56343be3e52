"""Our steps on every layer of a shared ResNet-18, in the shape of an MVCNN."""

import numpy as np

from benchmarks.bench import Bench
from benchmarks.manifests import read_manifest, some_bags
from benchmarks.training_parts import open_trial, records_of, take_steps
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.phases import nested_phases
from nested_mil_tf.train_loop.steps import Steps

SIDE = 96


class TuningSteps:
    """A call takes a step on each of the same few batches, cropping included."""

    def __init__(self, bench: Bench) -> None:
        self.manifest = some_bags(read_manifest(bench.shapes), bench.size(128, smoke=8))
        records = records_of(self.manifest, bench.scratch)
        config = NestedConfig(
            seed=0,
            slots=records.counts.max(axis=0).tolist(),
            epochs=1,
            batch_size=16,
            learning_rate=1e-3,
            backbone="resnet18",
            image_size=SIDE,
            fine_tune=True,
            paper_schedule=True,
            precision=bench.precision,
            pooling="max",
            pool_over="bag",
        )
        network, trial = open_trial(records, config, bench.scratch)
        assert isinstance(network, NestedNetwork)
        self.blocks = network.towers[0].blocks
        self._phase = next(p for p in nested_phases(network, trial) if p.name == "phase 1")
        self._steps = Steps(self._phase)
        # In a sample this small, only the bags with every view are enough to fill their batches.
        epoch = self._phase.layouts(np.random.default_rng(0))
        self._layouts = [layout for layout in epoch if all(layout.configuration)]
        self.batches = [[records.entries[bag].id for bag in own.bags] for own in self._layouts]
        self.photos = sum(len(layout.rows) for layout in self._layouts)
        self.sizes = f"ResNet-18 at {SIDE} px, {self.photos} photos in {len(self.batches)} steps"

    def __call__(self) -> None:
        inputs = self._steps.inputs(self._layouts)
        take_steps(self._steps, self._phase, zip(self._layouts, inputs, strict=True))
