"""Estimates in seconds, from counted arithmetic and this machine's matrix-multiply rate."""

import math

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.design import Design, Precision
from nested_mil_tf.training.machine import matmul_gigaflops
from tf_records.records import Records

START_SECONDS = 25.0
_DECODE_SECONDS_PER_MEGAPIXEL = 0.02
_LOAD_SECONDS = 8.0
_TRACE_SECONDS, _EPOCH_SECONDS, _STEP_SECONDS = 0.2, 0.03, 0.003
_FINE_TUNING_PASSES = 4
_STACK_SECONDS = 0.8


class Costs:
    """The parts from which each method adds up its own estimates."""

    def __init__(self, records: Records, precision: Precision) -> None:
        bags = records.labelled("train", "validation")
        self.counts = records.counts[bags]
        self.instances = int(self.counts.sum())
        self.feature_width = records.description.feature_width
        self.stacking = _STACK_SECONDS * math.sqrt(len(bags)) if records.description.columns else 0
        self.photo_side = float(np.mean([records.entries[bag].photo_side for bag in bags]))
        self._decode = _DECODE_SECONDS_PER_MEGAPIXEL * self.photo_side**2 / 1e6
        # Rounded down in coarse steps, so that a machine's plan seldom changes and is not late.
        self.gigaflops = 2.0 ** (math.floor(2 * math.log2(matmul_gigaflops(precision))) / 2)

    def forward(self, design: Design, pixels: float = 0) -> float:
        """One photo through the backbone, by default at the design's size."""
        if design.backbone is None:
            return 0.0
        spec = spec_for(design.backbone)
        operations = spec.gigaflops * (pixels or design.image_size**2) / 224**2
        return operations / (spec.efficiency * self.gigaflops) + self._decode

    def frozen_features(self, design: Design, crops: int = 1) -> float:
        if design.backbone is None or design.fine_tune:
            return 0.0
        return _LOAD_SECONDS + crops * self.instances * self.forward(design)

    def steps(self, design: Design, graphs: int = 1, weight: float = 1) -> float:
        """A trial's tracing and steps, each of `weight` times a linear head's."""
        steps = len(self.counts) / design.batch_size + graphs
        epoch = _EPOCH_SECONDS + steps * _STEP_SECONDS * weight
        return (graphs + 1) * _TRACE_SECONDS + design.epochs * epoch

    def fine_tuning(self, design: Design, epochs: float, graphs: int = 1) -> float:
        if not design.fine_tune:
            return 0.0
        passes = _FINE_TUNING_PASSES * epochs * self.instances
        return (graphs + 1) * _LOAD_SECONDS + passes * self.forward(design)
