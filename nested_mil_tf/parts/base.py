"""What a data set must know of a network, and the checks that both networks' makers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.config import AnyConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.settings import check_flags
from nested_mil_tf.tasks import Task
from nested_mil_tf.train_loop.feeds import Feed
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import BatchPlan, Fill, Sampling
from tf_records.records import Records

Elements = Callable[[Sequence[BatchPlan]], Iterator[tuple]]
"""Yields a data set's element for each plan."""

UNREAD_SETTINGS: dict[str, Any] = {"epochs": 1, "batch_size": 1, "learning_rate": 1.0, "slots": ()}
"""A config must have settings for training too, which a network's graphs never read."""
BATCHES_TO_ADAPT_ON = 16


class PaperNetwork(ABC):
    """One of the papers' networks, as Keras models.

    Attributes:
        classes: the names of its outputs, in order. An amount has none.
    """

    batches_by_configuration: bool
    """Whether all bags of a training batch must have the same views."""

    def __init__(self, encoder: Encoder, task: Task, target: str = "") -> None:
        self.encoder = encoder
        self.task = task
        self.target = target
        self.classes = tuple(task.classes)

    @abstractmethod
    def sampling(
        self, records: Records, slots: Sequence[int] | None, fill: Fill | None
    ) -> Sampling:
        """Returns how training draws a bag's instances, given `dataset`'s keywords for that."""

    @abstractmethod
    def element_spec(self, privileged: bool) -> tuple:
        """Returns the types and shapes of what `elements` yields."""

    @abstractmethod
    def elements(
        self, records: Records, bags: np.ndarray, feed: Feed, sampling: Sampling, privileged: bool
    ) -> Elements:
        """Returns what turns the feed's batches of these bags into a data set's elements."""

    @abstractmethod
    def adapt(self, dataset: tf.data.Dataset) -> None:
        """Has the network standardise features as `train` does, by the first batches' means."""

    @property
    def targets_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self.task.outputs], tf.float32)


def input_specs(model: keras.Model) -> tuple[tf.TensorSpec, ...]:
    return tuple(tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in model.inputs)


def checked_config(config_type: type[AnyConfig], **settings: Any) -> AnyConfig:
    """Returns a config with these settings, and refuses one that its flag would not allow."""
    config = config_type(**UNREAD_SETTINGS | settings)
    check_flags(config, names=settings)
    return config


def checked_names(keyword: str, names: Sequence[str]) -> tuple[str, ...]:
    """Returns the names of views or classes, of which there must be some, all different."""
    is_list_of_names = isinstance(names, Sequence) and not isinstance(names, str)
    if not (is_list_of_names and names and len(set(names)) == len(names)):
        raise InputError(
            f"{keyword}={names!r} is no list of different names. `parts.describe(records)` gives "
            "those of your records."
        )
    return tuple(names)
