"""The one thread that runs the model, on as many waiting cases as a batch holds."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from nested_mil_tf.checks.photo_index import PhotoIndex
from nested_mil_tf.model.warm_up import warm_up_bag
from nested_mil_tf.prediction.answers import Served, answers
from nested_mil_tf.prediction.rows import Prediction, predicted
from tf_records.preparation import PreparedBag

_log = logging.getLogger(__name__)


class _Job(NamedTuple):
    prepared: PreparedBag
    explain: bool
    done: Future[Prediction]


class Batcher:
    """It never waits for company: a batch is whatever came while the last one ran.

    A request's photos are not remembered, so no request changes another's answer.
    """

    def __init__(self, served: Served, training_photos: PhotoIndex) -> None:
        self._served, self._training_photos = served, training_photos
        self._waiting: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.is_ready = threading.Event()
        self.warm_up_error: Exception | None = None

    def start(self, give_up: Callable[[], None]) -> None:
        threading.Thread(target=self._work, args=[give_up], name="model", daemon=True).start()

    def submit(self, prepared: PreparedBag, explain: bool) -> Future[Prediction]:
        job = _Job(prepared, explain, Future())
        self._waiting.put(job)
        return job.done

    def _work(self, give_up: Callable[[], None]) -> None:
        try:
            for explain in (False, True):
                list(answers(self._served, [warm_up_bag(self._served.interface)], explain))
        except Exception as error:
            self.warm_up_error = error
            give_up()
            return
        self.is_ready.set()
        _log.info("Ready.")
        while True:
            jobs = self._next_batch()
            for explain in (False, True):
                if own := [job for job in jobs if job.explain == explain]:
                    self._answer(own)

    def _next_batch(self) -> list[_Job]:
        jobs, full = [self._waiting.get()], self._served.interface.instances.instances_per_request
        while not self._waiting.empty() and sum(len(j.prepared.bag.photos) for j in jobs) < full:
            jobs.append(self._waiting.get())
        return [job for job in jobs if job.done.set_running_or_notify_cancel()]

    def _answer(self, jobs: Sequence[_Job]) -> None:
        try:
            answered = answers(self._served, [job.prepared.bag for job in jobs], jobs[0].explain)
            for job, (bag, answer) in zip(jobs, answered, strict=True):
                own = bag, job.prepared.rejections, answer, self._training_photos
                job.done.set_result(predicted(self._served.interface, *own))
        except Exception as error:
            # One case's failure must not be its neighbours'.
            for job in (job for job in jobs if not job.done.done()):
                if len(jobs) == 1:
                    job.done.set_exception(error)
                else:
                    self._answer([job])
