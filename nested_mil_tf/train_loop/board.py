"""What a trial tells TensorBoard."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.summary_pb2 import Summary

from nested_mil_tf.train_loop.checkpoint import Progress

_log = logging.getLogger(__name__)
_CURVES = 5

SolverLog = Callable[[], tuple[Sequence[np.ndarray], Sequence[np.ndarray]]]


class Board:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._writer: tf.summary.SummaryWriter | None = None
        self._has_graph = False
        self.solver_log: SolverLog = lambda: ((), ())

    def epoch(
        self,
        phase: str,
        phases: Mapping[str, Progress],
        traces: Mapping[Hashable, tf.types.experimental.ConcreteFunction],
    ) -> None:
        """Logs the epoch that has just ended. Epochs are counted on through the phases."""
        step = sum(len(progress.epochs) for progress in phases.values())
        figures = phases[phase].epochs[-1]
        self._writer = self._writer or tf.summary.create_file_writer(self._folder)
        with self._writer.as_default(step):
            figures.update(self._solves(phase))
            # One summary for all: tf.summary.scalar takes longer than a head's whole epoch.
            scalars = [Summary.Value(tag=tag, simple_value=v) for tag, v in figures.items()]
            tf.summary.experimental.write_raw_pb(Summary(value=scalars).SerializeToString())
            if len(phases[phase].epochs) == 1:
                tf.summary.text("phase", phase)
            if traces and not self._has_graph:
                graphs = [trace.graph for trace in traces.values()]
                tf.summary.graph(max(graphs, key=lambda graph: len(graph.get_operations())))
                self._has_graph = True

    def _solves(self, phase: str) -> dict[str, float]:
        curves, pictures = self.solver_log()
        if not curves:
            return {}
        steps = max(map(len, curves))
        longest = np.stack([curve for curve in curves if len(curve) == steps])
        if len(longest) > len(curves) / 2 and steps > _CURVES + 1:
            for step, residuals in enumerate(longest.T):
                tf.summary.scalar(f"neutral_curve/{phase}/median", np.median(residuals), step)
                for example, residual in enumerate(residuals[:_CURVES]):
                    tf.summary.scalar(f"neutral_curve/{phase}/example_{example}", residual, step)
        for example, picture in enumerate(pictures):
            tf.summary.image(f"neutral/photos_then_solution_{example}", picture[None])
        start, end = (float(np.median([curve[at] for curve in curves])) for at in (0, -1))
        _log.info(
            "%s: %d neutral instances, median residual %.3f to %.3f", phase, len(curves), start, end
        )
        return {"neutral/starting_residual": start, "neutral/residual": end}

    def close(self) -> None:
        if self._writer:
            self._writer.close()
