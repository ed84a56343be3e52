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
from nested_mil_tf.train_loop.checkpoint import Progress
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.trial import Trial
from tf_records import storage
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.progress import progress as with_progress_bar

# Reading a loss waits for every device, so it is done seldom.
_MOST_UNREAD_STEPS = 32
# A head's epoch can take less time than its checkpoint.
_MOST_UNSAVED_SECONDS = 2
# A shell reports a process that a signal ended by this plus the signal's number.
_SIGNAL_EXIT_BASE = 128


def fit(phase: Phase, trial: Trial) -> None:
    """Runs what the trial's checkpoint says is left of `phase`.

    Every random choice follows from the seed, the phase's name and the epoch, so a stopped phase
    goes on to the same weights. Ctrl-C and SIGTERM stop it after a step, with a checkpoint.
    Raises InputError if the loss stops being finite.
    """
    is_new = phase.name not in trial.checkpoint.phases
    progress = trial.checkpoint.phases.setdefault(phase.name, Progress())
    if progress.finished:
        return
    run = _PhaseRun(phase, trial)
    if is_new:
        run.begin()
    with _deferred_signals() as received_signals:
        run.train(received_signals)


class _BestWeights:
    """A copy of the best weights so far, which a checkpoint can hold."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._copy: dict[str, np.ndarray] = {}

    def remember(self) -> None:
        self._copy = self._weights.state()

    def go_back(self) -> None:
        """Gives the variables the remembered values, if there are any."""
        if self._copy:
            self._weights.restore(self._copy)

    def state(self) -> dict[str, np.ndarray]:
        return self._copy

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._copy = dict(state)


class _PhaseRun:
    """A phase under way: its traced steps, its optimiser, its best weights and its progress."""

    def __init__(self, phase: Phase, trial: Trial) -> None:
        """Gets the phase's steps, and restores the optimiser and best weights of a stopped run."""
        self._phase = phase
        self._trial = trial
        self._checkpoint = trial.checkpoint
        self._progress = trial.checkpoint.phases[phase.name]
        # A config's folds share the traced steps.
        self._steps = trial.reused(
            ("steps", phase.name), lambda: trial.workspace.placement.steps(phase)
        )
        names = self._checkpoint.names_of(phase.variables)
        # `track` restores what the checkpoint has under that name, and saves it from then on.
        self._checkpoint.track("optimiser", self._steps.restart(phase, names))
        self._best = _BestWeights(Weights(dict(zip(names, self._steps.variables, strict=True))))
        self._checkpoint.track("best", self._best)

    def begin(self) -> None:
        """Does what comes before a phase's first step, and not again on resuming."""
        self._phase.prepare()
        if self._phase.keep == "best_or_start":
            self._progress.kept = dict(self._phase.validate())
            self._best.remember()

    def train(self, received_signals: Sequence[int]) -> None:
        """Runs the remaining epochs, takes the weights that the phase keeps, and saves them."""
        phase = self._phase
        progress = self._progress
        checkpoint = self._checkpoint
        step_count = len(self._plan_epoch(0)) * (phase.epochs - len(progress.epochs))
        # Taking an item from `ticks` moves the progress bar on by one step.
        ticks = with_progress_bar(
            range(step_count), f"Training ({phase.name})", step_count, "steps"
        )
        while len(progress.epochs) < phase.epochs:
            is_last = len(progress.epochs) + 1 == phase.epochs
            self._train_epoch(received_signals, ticks)
            self._end_epoch(is_last)
            is_save_due = checkpoint.seconds_since_saved() > _MOST_UNSAVED_SECONDS
            if not is_last and (received_signals or is_save_due):
                checkpoint.save()
        self._best.go_back()
        progress.finished = True
        # Only an unfinished phase needs these two, so the file does without them.
        checkpoint.untrack("optimiser")
        checkpoint.untrack("best")
        checkpoint.save()

    def _plan_epoch(self, epoch: int) -> Sequence[BatchPlan]:
        """Returns the epoch's batches, which are the same whenever and wherever it is planned."""
        seed = [self._trial.config.seed, zlib.crc32(self._phase.name.encode()), epoch]
        return self._phase.plan_epoch(np.random.default_rng(seed))

    def _train_epoch(self, received_signals: Sequence[int], ticks: Iterator[int]) -> None:
        """Takes the remaining steps of the epoch under way, each of which advances `ticks`."""
        phase = self._phase
        progress = self._progress
        epoch = len(progress.epochs)
        plans = self._plan_epoch(epoch)
        remaining = plans[progress.step :]
        last_read_time = time.perf_counter()
        # The steps that have been started, and whose losses have not been fetched from the devices.
        unread: list[tuple[BatchPlan, tf.Tensor]] = []
        for plan, inputs in zip(remaining, self._steps.inputs(remaining), strict=True):
            next(ticks, None)
            share_done = (epoch + progress.step / len(plans)) / phase.epochs
            sums = self._steps.run(inputs, phase.graph_of(plan), phase.schedule(share_done))
            unread.append((plan, sums))
            progress.step += 1

            is_stopping = bool(received_signals)
            if is_stopping or len(unread) == _MOST_UNREAD_STEPS or progress.step == len(plans):
                self._add_sums(unread)
                unread = []
                now = time.perf_counter()
                progress.add({"seconds": now - last_read_time})
                last_read_time = now
            if is_stopping:
                self._checkpoint.save()
                raise _exception_for(received_signals[0])

    def _add_sums(self, unread: Sequence[tuple[BatchPlan, tf.Tensor]]) -> None:
        """Waits for these steps, adds their sums to the epoch's, and checks the loss."""
        for plan, sums in unread:
            self._progress.add(self._steps.read(sums))
            self._progress.add({"bags": len(plan.bags), "instances": len(plan.rows)})
        if not math.isfinite(self._progress.sums["loss"]):
            raise self._divergence_error()

    def _end_epoch(self, is_last: bool) -> None:
        """Validates if anything needs the figures, remembers better weights, and logs the epoch."""
        phase = self._phase
        progress = self._progress
        trial = self._trial
        needs_validation = is_last or trial.logs_epochs or phase.keep != "last"
        validation = dict(phase.validate()) if needs_validation else {}
        if any(math.isnan(value) for value in validation.values()):
            raise self._divergence_error()
        if phase.keep == "last" or not validation:
            progress.kept = validation
        elif validation["score"] > progress.kept.get("score", -math.inf):
            progress.kept = validation
            self._best.remember()

        progress.epochs.append(self._epoch_figures(validation))
        progress.step = 0
        progress.sums = {}
        if trial.logs_epochs:
            trial.board.log_epoch(phase.name, self._checkpoint.phases, self._steps.traces)

    def _epoch_figures(self, validation: Mapping[str, float]) -> dict[str, float]:
        """Returns the epoch's mean losses, starting learning rate, speed and validation figures."""
        losses = dict(self._progress.sums)
        bags = losses.pop("bags")
        instances = losses.pop("instances")
        seconds = losses.pop("seconds")
        rate_factor = self._phase.schedule(len(self._progress.epochs) / self._phase.epochs)
        return {
            **{f"train/{name}": total / bags for name, total in losses.items()},
            "train/learning_rate": rate_factor * self._phase.groups[0].learning_rate,
            "train/instances_per_second": instances / seconds,
            **{f"validation/{name}": value for name, value in validation.items()},
        }

    def _divergence_error(self) -> InputError:
        """Returns the error for a loss that is not finite, which names the last checkpoint."""
        epoch = len(self._progress.epochs) + 1
        path = self._checkpoint.path
        last_good = path if storage.exists(path) else "none yet"
        return InputError(
            f"The loss became NaN or infinite in phase {self._phase.name!r}, epoch {epoch}. Last "
            f"good checkpoint: {last_good}. Train into a new --run folder with a lower "
            "--learning_rate, or with --precision=float32."
        )


def _exception_for(signal_number: int) -> BaseException:
    """Returns the exception that ends the process as the signal would have."""
    if signal_number == signal.SIGINT:
        return KeyboardInterrupt()
    return SystemExit(_SIGNAL_EXIT_BASE + signal_number)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM in the list that it gives, so the loop can stop between steps.

    A signal that the loop did not act on is raised at the end. Only the main thread gets signals.
    """
    received: list[int] = []

    def collect(number: int, frame: object) -> None:
        if received:  # A second signal stops at once. The last checkpoint is still whole.
            raise _exception_for(number)
        received.append(number)

    earlier_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier_handlers[number] = signal.signal(number, collect)
    try:
        yield received
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
    if received:
        raise _exception_for(received[0])
