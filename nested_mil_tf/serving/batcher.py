"""The one thread that runs the model, on as many waiting cases as a batch holds."""

import hashlib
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
from nested_mil_tf.prediction.rows import Prediction, prediction_for
from nested_mil_tf.review.photo_index import content_of
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from tf_records.bag import Bag
from tf_records.photos.prepared_bags import PreparedBag

_log = logging.getLogger(__name__)


class _Job(NamedTuple):
    prepared: PreparedBag
    explain: bool
    done: Future[Prediction]


class Batcher:
    """It never waits for company: a batch is whatever came while the last one ran.

    Without a memory, no request changes another's answer.
    """

    def __init__(self, served: Served, earlier: EarlierPhotos, spot_share: float) -> None:
        self._served, self._earlier, self._spot_share = served, earlier, spot_share
        self._waiting: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.is_ready = threading.Event()
        self.warm_up_error: Exception | None = None

    def start(self, give_up: Callable[[], None]) -> None:
        threading.Thread(target=self._work, args=[give_up], name="model", daemon=True).start()

    def submit(self, prepared: PreparedBag, explain: bool) -> Future[Prediction]:
        if self._earlier.memory and not prepared.bag.id:  # A later case must be able to name it.
            prepared = replace(prepared, bag=replace(prepared.bag, id=_id_by_content(prepared.bag)))
        job = _Job(prepared, explain, Future())
        self._waiting.put(job)
        return job.done

    def _work(self, give_up: Callable[[], None]) -> None:
        try:
            for detail in (Detail.ANSWER, Detail.REGIONS):
                list(answers(self._served, [sample_bag(self._served.card)], detail))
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
        jobs, full = [self._waiting.get()], input_for(self._served.card).instances_per_request
        while not self._waiting.empty() and sum(len(j.prepared.bag.photos) for j in jobs) < full:
            jobs.append(self._waiting.get())
        return [job for job in jobs if job.done.set_running_or_notify_cancel()]

    def _answer(self, jobs: Sequence[_Job]) -> None:
        try:
            detail = Detail.REGIONS if jobs[0].explain else Detail.ANSWER
            answered = answers(self._served, [job.prepared.bag for job in jobs], detail)
            for job, (_, answer) in zip(jobs, answered, strict=True):
                prediction = prediction_for(
                    job.prepared, answer, self._served.card, self._earlier, self._spot_share
                )
                job.done.set_result(prediction)
        except Exception as error:
            # One case's failure must not be its neighbours'.
            for job in (job for job in jobs if not job.done.done()):
                if len(jobs) == 1:
                    job.done.set_exception(error)
                else:
                    self._answer([job])


def _id_by_content(bag: Bag) -> str:
    """Names a case by its photos and columns, so that a retry is known as the same case.

    File names and the order of the fields are left out, since clients make those up afresh.
    """
    photos = [(photo.sub_bag, hashlib.sha256(content_of(photo)).digest()) for photo in bag.photos]
    content = ascii([sorted(photos), sorted(bag.columns.items())])
    return hashlib.sha256(content.encode()).hexdigest()[:32]
