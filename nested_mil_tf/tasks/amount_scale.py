"""TEMPORARY(policy)."""

# ruff: noqa
from typing import Any

from nested_mil_tf.calibration.amount_scale import AmountScale

Scale: Any = AmountScale
