"""Estimates in seconds, from counted arithmetic and this machine's matrix-multiply rate."""

import math

import numpy as np

from nested_mil_tf.design import Design, Precision
from nested_mil_tf.features.backbones.catalogue import spec_for
from nested_mil_tf.training.machine import matmul_gigaflops
from tf_records.records import Records

LOAD_SECONDS = 3.0
_START_SECONDS, _SCREENING_SECONDS_AN_INSTANCE = 14.0, 0.002
_DECODE_SECONDS_PER_MEGAPIXEL = 0.01
_TRACE_SECONDS, _EPOCH_SECONDS, _STEP_SECONDS = 0.05, 0.005, 0.002
_TOWERS_TRACE_SECONDS = 8.0
_FINE_TUNING_PASSES = 4
_STACK_SECONDS = 0.8
# A photo that is 4 by 3 fills this much of its square, and as much of a backbone runs on cells.
_CELLS_SHARE = 0.75
# Matrix units multiply up to four times as fast in bfloat16, but a backbone's other work does not.
_MOST_GAIN_OVER_FLOAT32 = 2.25
_CHECKS_SECONDS_A_PHOTO = 0.012
# About a minute on two cores.
_LONG_EVALUATION_GIGAFLOPS = 10_000


def steady_gigaflops(precision: Precision) -> float:
    """Rounded down in steps, so that a machine's plan seldom changes and is not late."""
    rate = min(matmul_gigaflops(precision), _MOST_GAIN_OVER_FLOAT32 * matmul_gigaflops("float32"))
    return 2.0 ** (math.floor(4 * math.log2(rate)) / 4)


def photo_work(design: Design) -> float:
    """One photo's pass through the backbone, as gigaflops at the matrix-multiply rate."""
    if design.backbone is None:
        return 0.0
    spec = spec_for(design.backbone)
    pixels = design.image_size**2 + (_CELLS_SHARE * design.cell_side) ** 2
    return spec.gigaflops * pixels / 224**2 / spec.efficiency


def evaluation_precision(records: Records, design: Design) -> Precision:
    """Within a time budget: training's, where float32 would take the time of a better backbone."""
    work = _test_instances(records) * photo_work(design)
    return design.precision if work > _LONG_EVALUATION_GIGAFLOPS else "float32"


def _test_instances(records: Records) -> int:
    return int(records.counts[records.labelled("test")].sum())


class Costs:
    """The parts from which each method adds up its own estimates."""

    def __init__(self, records: Records, precision: Precision) -> None:
        bags = records.labelled("train", "validation")
        self.counts = records.counts[bags]
        self.instances = int(self.counts.sum())
        self.feature_width = records.description.feature_width
        self.stacking = _STACK_SECONDS * math.sqrt(len(bags)) if records.description.columns else 0
        photo_side = float(np.mean([records.entries[bag].photo_side for bag in bags]))
        self._decode = _DECODE_SECONDS_PER_MEGAPIXEL * photo_side**2 / 1e6
        self.fixed = _START_SECONDS + _SCREENING_SECONDS_AN_INSTANCE * self.instances
        test_photos = 0 if self.feature_width else _test_instances(records)
        self.test_checks = _CHECKS_SECONDS_A_PHOTO * test_photos
        self.gigaflops = steady_gigaflops(precision)
        self._records = records

    def forward(self, design: Design) -> float:
        """One photo through the backbone."""
        return photo_work(design) / self.gigaflops + self._decode if design.backbone else 0.0

    def frozen_features(self, design: Design, crops: int = 1) -> float:
        if design.backbone is None or design.fine_tune:
            return 0.0
        return LOAD_SECONDS + crops * self.instances * self.forward(design)

    def evaluation(self, design: Design) -> float:
        """The test bags through its backbone."""
        instances = _test_instances(self._records)
        if design.backbone is None or not instances:
            return 0.0
        rate = steady_gigaflops(evaluation_precision(self._records, design))
        return LOAD_SECONDS + instances * photo_work(design) / rate

    def steps(self, design: Design, graphs: int = 1, weight: float = 1) -> float:
        """A trial's tracing and steps, each of `weight` times a linear head's."""
        steps = len(self.counts) / design.batch_size + graphs
        epoch = _EPOCH_SECONDS + steps * _STEP_SECONDS * weight
        return (graphs + 1) * _TRACE_SECONDS + design.epochs * epoch

    def fine_tuning(self, design: Design, epochs: float, graphs: int = 1) -> float:
        if not design.fine_tune:
            return 0.0
        passes = _FINE_TUNING_PASSES * epochs * self.instances
        return (graphs + 1) * _TOWERS_TRACE_SECONDS + passes * self.forward(design)
