"""The one thread that runs the model, on as many waiting cases as a batch holds."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.cases import sample_bag
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.for_review import with_evidence
from nested_mil_tf.prediction.rows import Prediction, content_digest, prediction_for
from nested_mil_tf.reports.review_page.recorder import Recorder
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from tf_records.bag import Bag
from tf_records.photos.prepared_bags import PreparedBag

_log = logging.getLogger(__name__)

# What a request without and with `explain` asks of the model.
_DETAILS = (Detail.ANSWER, Detail.REGIONS)


class _Job(NamedTuple):
    """A case that waits for the model, and the future through which its request is answered."""

    case: PreparedBag
    as_given: Bag
    detail: Detail
    future: Future[Prediction]


class Batcher:
    """Answers the cases that any thread submits, in batches.

    It never waits for a batch to fill: a batch is whatever came while the last one ran. Without a
    memory, no request changes another's answer. With one, the `recorder` stores each answer before
    it is given.

    Attributes:
        is_ready: set once the model has warmed up.
        warm_up_error: what stopped the model from warming up, if anything did.
    """

    def __init__(
        self,
        model: Served,
        earlier_photos: EarlierPhotos,
        spot_share: float,
        recorder: Recorder | None = None,
    ) -> None:
        self._recorder = recorder
        self._model = model
        self._earlier_photos = earlier_photos
        self._spot_share = spot_share
        self._waiting: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.is_ready = threading.Event()
        self.warm_up_error: Exception | None = None

    def start(self, on_failed_warm_up: Callable[[], None]) -> None:
        """Starts the model's thread, which lasts as long as the process, and returns at once."""
        thread = threading.Thread(
            target=self._run, args=[on_failed_warm_up], name="model", daemon=True
        )
        thread.start()

    def submit(self, case: PreparedBag, as_given: Bag, explain: bool) -> Future[Prediction]:
        """Queues a case, and returns the future of its prediction. `as_given` has its uploads."""
        if self._recorder and not case.bag.id:
            # The memory must name it, and a retry must get the same name.
            case = replace(case, bag=replace(case.bag, id=content_digest(case.bag)))
        as_given = replace(as_given, id=case.bag.id)
        job = _Job(case, as_given, Detail.REGIONS if explain else Detail.ANSWER, Future())
        self._waiting.put(job)
        return job.future

    def _run(self, on_failed_warm_up: Callable[[], None]) -> None:
        """Warms the model up, and then answers batch after batch."""
        try:
            self._warm_up()
        except Exception as error:
            self.warm_up_error = error
            on_failed_warm_up()
            return
        self.is_ready.set()
        _log.info("Ready.")
        while True:
            batch = self._take_batch()
            for detail in _DETAILS:
                jobs = [job for job in batch if job.detail is detail]
                if jobs:
                    self._finish_jobs(jobs, detail)

    def _warm_up(self) -> None:
        """Answers a made-up case, so that no request waits for a graph to be built."""
        for detail in _DETAILS:
            list(answers(self._model, [sample_bag(self._model.card)], detail))

    def _take_batch(self) -> list[_Job]:
        """Waits for one job, and takes those behind it until they have a batch's worth of photos.

        Returns them without any that has been cancelled meanwhile.
        """
        full_batch = input_for(self._model.card).instances_per_request
        jobs = [self._waiting.get()]
        photo_count = len(jobs[0].case.bag.photos)
        while photo_count < full_batch and not self._waiting.empty():
            job = self._waiting.get()
            jobs.append(job)
            photo_count += len(job.case.bag.photos)
        return [job for job in jobs if job.future.set_running_or_notify_cancel()]

    def _finish_jobs(self, jobs: Sequence[_Job], detail: Detail) -> None:
        """Gives each job's future its prediction or an error. One bad case fails no other."""
        try:
            self._predict(jobs, detail)
        except Exception as error:
            unfinished = [job for job in jobs if not job.future.done()]
            for job in unfinished:
                if len(jobs) == 1:
                    job.future.set_exception(error)
                else:
                    # Any case of the batch may be at fault, so each is tried by itself.
                    self._finish_jobs([job], detail)

    def _predict(self, jobs: Sequence[_Job], detail: Detail) -> None:
        """Has the model answer the jobs' cases together, and sets each future's result."""
        answered = list(answers(self._model, [job.case.bag for job in jobs], detail))
        sought = [self._earlier_photos.sought_case(bag, answer) for bag, answer in answered]
        reuses_by_case = self._earlier_photos.reuses(sought, joins_the_call=False)
        predictions = []
        for job, (_, answer), reuses in zip(jobs, answered, reuses_by_case, strict=True):
            prediction = prediction_for(
                job.case, answer, reuses, self._model.card, self._spot_share
            )
            predictions.append(prediction._replace(as_given=job.as_given))
        explain = detail is Detail.REGIONS
        if explain or self._recorder:
            earlier = self._earlier_photos
            predictions = with_evidence(predictions, self._model, earlier, explain=explain)
        if self._recorder:
            self._recorder.add(predictions)
        for job, prediction in zip(jobs, predictions, strict=True):
            job.future.set_result(prediction)
