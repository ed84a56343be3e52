"""What a trial tells TensorBoard."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.train_loop.checkpoint import Progress

_log = logging.getLogger(__name__)
BOARD_FOLDER = "tensorboard"
PHOTOS_TAG = "neutral/photos_then_solution"
"""The start of the tag of each picture that shows training photos."""
_EXAMPLE_CURVES = 5
# Solves that start from an earlier solution are shorter than this, and make no curve to look at.
_FEWEST_CURVE_POINTS = 7


class SolverLog(NamedTuple):
    """What the solver of neutral instances has done since it was last asked."""

    curves: Sequence[np.ndarray] = ()
    """Each solve's residual after each step."""
    pictures: Sequence[np.ndarray] = ()
    """A few solutions, each to the right of its sub-bag's photos: uint8 [height, width, 3]."""


class Board:
    """Writes a trial's TensorBoard events into `folder`, which is made at the first of them."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._writer: tf.summary.SummaryWriter | None = None
        self._has_graph = False
        self.solver_log: Callable[[], SolverLog] = SolverLog
        """Called after each epoch. It gives an empty log, until a method that solves for neutral
        instances replaces it."""

    def log_epoch(
        self,
        phase: str,
        phases: Mapping[str, Progress],
        traces: Mapping[Hashable, tf.types.experimental.ConcreteFunction],
    ) -> None:
        """Logs the epoch of `phase` that has just ended, and the first time, the largest graph.

        TensorBoard's step is the number of epochs in all `phases` so far. The solver's figures are
        also added to the epoch's own in `phases`, so the checkpoint keeps them.
        """
        from tensorboard.compat.proto.summary_pb2 import Summary

        epochs_so_far = sum(len(progress.epochs) for progress in phases.values())
        figures = phases[phase].epochs[-1]
        if self._writer is None:
            self._writer = tf.summary.create_file_writer(self._folder)
        with self._writer.as_default(epochs_so_far):
            figures.update(self._log_solves(phase))
            # One summary for all: tf.summary.scalar takes longer than a head's whole epoch.
            scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in figures.items()]
            tf.summary.experimental.write_raw_pb(Summary(value=scalars).SerializeToString())
            if len(phases[phase].epochs) == 1:
                tf.summary.text("phase", phase)
            if traces and not self._has_graph:
                graphs = [trace.graph for trace in traces.values()]
                tf.summary.graph(max(graphs, key=lambda graph: len(graph.get_operations())))
                self._has_graph = True

    def _log_solves(self, phase: str) -> dict[str, float]:
        """Logs the epoch's neutral instances, and returns their median first and last residuals."""
        curves, pictures = self.solver_log()
        if not curves:
            return {}
        _log_residual_curves(phase, curves)
        for example, picture in enumerate(pictures):
            tf.summary.image(f"{PHOTOS_TAG}_{example}", picture[None])
        start = float(np.median([curve[0] for curve in curves]))
        end = float(np.median([curve[-1] for curve in curves]))
        _log.info(
            "%s: %d neutral instances, median residual %.3f to %.3f", phase, len(curves), start, end
        )
        return {"neutral/starting_residual": start, "neutral/residual": end}

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _log_residual_curves(phase: str, curves: Sequence[np.ndarray]) -> None:
    """Logs the residual against the solver's step, as in the nested paper's Figure 3.

    It does so only if most of the epoch's solves started afresh, and not from an earlier solution.
    """
    points = max(map(len, curves))
    longest = np.stack([curve for curve in curves if len(curve) == points])
    if len(longest) <= len(curves) / 2 or points < _FEWEST_CURVE_POINTS:
        return
    for step, residuals in enumerate(longest.T):
        tf.summary.scalar(f"neutral_curve/{phase}/median", np.median(residuals), step)
        for example, residual in enumerate(residuals[:_EXAMPLE_CURVES]):
            tf.summary.scalar(f"neutral_curve/{phase}/example_{example}", residual, step)
