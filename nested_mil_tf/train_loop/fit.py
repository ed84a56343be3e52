"""The one training loop."""

import math
import signal
import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from nested_mil_tf.storage.weights import Weights
from nested_mil_tf.train_loop.checkpoint import Checkpoint, Progress
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.steps import Steps
from nested_mil_tf.train_loop.trial import Trial
from tf_records import storage
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.progress import progress as with_progress

# Reading a loss waits for every device, so it is done seldom.
_MOST_UNREAD_STEPS = 32
# A head's epoch can take less time than its checkpoint.
_MOST_UNSAVED_SECONDS = 2


class _Best:
    """A copy of the best weights so far."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._copy: dict[str, np.ndarray] = {}

    def remember(self) -> None:
        self._copy = self._weights.state()

    def go_back(self) -> None:
        if self._copy:
            self._weights.restore(self._copy)

    def state(self) -> dict[str, np.ndarray]:
        return self._copy

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._copy = dict(state)


def fit(phase: Phase, trial: Trial) -> None:
    """Runs what is left of `phase`. Every random choice follows from the seed and the epoch."""
    checkpoint = trial.checkpoint
    fresh = phase.name not in checkpoint.phases
    progress = checkpoint.phases.setdefault(phase.name, Progress())
    if progress.finished:
        return
    steps = trial.reused(("steps", phase.name), lambda: trial.workspace.placement.steps(phase))
    names = checkpoint.names_of([v for group in phase.groups for v in group.variables])
    checkpoint.track("optimiser", steps.restart(phase, names))
    best = _Best(Weights(dict(zip(names, steps.variables, strict=True))))
    checkpoint.track("best", best)
    if fresh:
        phase.prepare()
        if phase.keep == "best_or_start":
            progress.kept = dict(phase.validate())
            best.remember()
    with _deferred_signals() as received:
        count = len(_layouts(phase, trial.config.seed, 0)) * (phase.epochs - len(progress.epochs))
        shown = with_progress(range(count), f"Training ({phase.name})", count, "steps")
        while len(progress.epochs) < phase.epochs:
            _train_epoch(phase, steps, checkpoint, trial.config.seed, received, shown)
            is_last = len(progress.epochs) + 1 == phase.epochs
            is_judged = is_last or trial.is_watched or phase.keep != "last"
            figures = dict(phase.validate()) if is_judged else {}
            if any(math.isnan(value) for value in figures.values()):
                raise _diverged(phase, checkpoint)
            if phase.keep == "last" or not figures:
                progress.kept = figures
            elif figures["score"] > progress.kept.get("score", -math.inf):
                progress.kept = figures
                best.remember()
            progress.epochs.append(_epoch_figures(phase, progress, figures))
            progress.step, progress.sums = 0, {}
            if trial.is_watched:
                trial.board.epoch(phase.name, checkpoint.phases, steps.traces)
            if not is_last and (received or checkpoint.age > _MOST_UNSAVED_SECONDS):
                checkpoint.save()
        best.go_back()
        progress.finished = True
        checkpoint.forget("optimiser")
        checkpoint.forget("best")
        checkpoint.save()


def _layouts(phase: Phase, seed: int, epoch: int) -> Sequence[BatchPlan]:
    return phase.layouts(np.random.default_rng([seed, zlib.crc32(phase.name.encode()), epoch]))


def _train_epoch(
    phase: Phase,
    steps: Steps,
    checkpoint: Checkpoint,
    seed: int,
    received: list[int],
    shown: Iterator[int],
) -> None:
    progress = checkpoint.phases[phase.name]
    epoch = len(progress.epochs)
    layouts = _layouts(phase, seed, epoch)
    left = layouts[progress.step :]
    clock = time.perf_counter()
    unread: list[tuple[BatchPlan, tf.Tensor]] = []
    for layout, batch in zip(left, steps.inputs(left), strict=True):
        next(shown, None)
        factor = phase.schedule((epoch + progress.step / len(layouts)) / phase.epochs)
        unread.append((layout, steps.run(batch, phase.graph_of(layout), factor)))
        progress.step += 1
        stopping = bool(received)
        if stopping or len(unread) == _MOST_UNREAD_STEPS or progress.step == len(layouts):
            for done, sums in unread:
                progress.add(
                    {**steps.read(sums), "bags": len(done.bags), "instances": len(done.rows)}
                )
            before, clock, unread = clock, time.perf_counter(), []
            progress.add({"seconds": clock - before})
            if not math.isfinite(progress.sums["loss"]):
                raise _diverged(phase, checkpoint)
        if stopping:
            checkpoint.save()
            raise _stop(received[0])


def _epoch_figures(
    phase: Phase, progress: Progress, validation: Mapping[str, float]
) -> dict[str, float]:
    sums = dict(progress.sums)
    bags, instances, seconds = sums.pop("bags"), sums.pop("instances"), sums.pop("seconds")
    factor = phase.schedule(len(progress.epochs) / phase.epochs)
    return {
        **{f"train/{name}": total / bags for name, total in sums.items()},
        "train/learning_rate": factor * phase.groups[0].learning_rate,
        "train/instances_per_second": instances / seconds,
        **{f"validation/{name}": value for name, value in validation.items()},
    }


def _diverged(phase: Phase, checkpoint: Checkpoint) -> InputError:
    epoch = len(checkpoint.phases[phase.name].epochs) + 1
    last = checkpoint.path if storage.exists(checkpoint.path) else "none yet"
    return InputError(
        f"The loss became NaN or infinite in phase {phase.name!r}, epoch {epoch}. Last good "
        f"checkpoint: {last}. Train into a new --run folder with a lower --learning_rate, or "
        "with --precision=float32."
    )


def _stop(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the loop can stop between steps."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()

    def collect(number: int, frame: object) -> None:
        if received:  # A second one will not wait; the last checkpoint is whole.
            raise _stop(number)
        received.append(number)

    before = {number: signal.signal(number, collect) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise _stop(received[0])
