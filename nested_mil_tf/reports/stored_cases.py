"""Which of the records' cases a model can be judged on, its answers, and what is recorded."""

import logging
import shlex
from collections.abc import Iterator

import numpy as np

from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.encoders.cache_limit import PACKS_FOLDER
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.inference.cases import check_fits, knows_view, read_stored_case
from nested_mil_tf.inference.model import Model
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.run_predictor import cached_predictor, run_predictor
from nested_mil_tf.inference.scorers import Detail
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.storage import cache_folder
from nested_mil_tf.tasks.base import Answer, Task
from tf_records import storage
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, Bag
from tf_records.errors import InputError, listing
from tf_records.progress import progress
from tf_records.records import Entry, Records
from tf_records.tables.table import column_key

_log = logging.getLogger(__name__)


class StoredAnswers:
    """Answers cases of the records as `predict` would, with their features from the cache."""

    def __init__(
        self,
        model: Model,
        records: Records,
        bags: np.ndarray,
        precision: BackbonePrecision = "float32",
    ) -> None:
        """Takes all the `bags` that may be asked for. Features that the cache lacks join it."""
        self.card = model.card
        self._records = records
        if _can_write_cache():
            self._predictor = cached_predictor(model, records, bags, precision)
            configs = [member.spec.config for target in model.targets for member in target.members]
            self._is_cached = not any(config.fine_tune or config.sees_regions for config in configs)
        else:
            self._predictor = run_predictor(model, precision=precision)
            self._is_cached = False

    def of(
        self, bags: np.ndarray, title: str, detail: Detail = Detail.ANSWER
    ) -> Iterator[tuple[Bag, Answer]]:
        """Yields each case as the model takes it, with its answer. `title` names the progress."""
        cases = (read_stored_case(self._records, bag, self.card) for bag in bags.tolist())
        answered = answers(self._predictor, cases, detail, self._is_cached)
        return progress(answered, title, len(bags), "cases")


def _can_write_cache() -> bool:
    try:
        storage.check_writable(storage.join(cache_folder(), PACKS_FOLDER))
    except OSError:
        return False
    return True


def check_records(card: ModelCard, records: Records) -> None:
    """Refuses records that lack the model's kind of input or columns, or have none of its views."""
    schema = records.schema
    input_for(card).check_features(schema.feature_names, records.folder)
    stored_keys = {column_key(column.name) for column in schema.columns}
    lacking = [column.name for column in card.columns if column_key(column.name) not in stored_keys]
    if lacking:
        raise InputError(
            f"{records.folder} lacks the model's input columns {listing(lacking)}. Name them in "
            "--input_columns, and run `records` again."
        )
    unknown = [view for view in schema.sub_bags if not knows_view(card, view)]
    if schema.input != card.input or len(unknown) == len(schema.sub_bags):
        # This refuses, with a message that names a case's instances, or a photo and its view.
        first_with_instances = int(records.counts.any(axis=1).argmax())
        check_fits(records.read(first_with_instances), card)
    if unknown:
        _log.warning("The model goes without views that it has not learnt: %s.", listing(unknown))


def log_if_grown(records: Records, verb: str) -> None:
    """Logs how to include appended cases, if the records were opened at an earlier revision.

    `verb` is what the command does to cases, such as "score" or "audit".
    """
    if records.has_later_revisions:
        _log.info(
            "These are the records as the run knew them. To %s what was appended since, give "
            "--records=%s.",
            verb,
            shlex.quote(records.folder),
        )


def has_learnt_classes(task: Task, records: Records, bags: np.ndarray) -> np.ndarray:
    """Returns a mask of the `bags` whose labels are all among the model's classes."""
    classes = set(task.classes)
    return np.array([classes.issuperset(records.entries[bag].labels or ()) for bag in bags], bool)


def scorable_bags(task: Task, records: Records, bags: np.ndarray) -> np.ndarray:
    """Returns those of `bags` whose labels are all among the model's classes.

    Raises InputError if their truth is of another kind than the model gives, such as amounts for a
    model of labels, or if every bag has a class that the model has not learnt.
    """
    learnt = bags[has_learnt_classes(task, records, bags)]
    # Called only for its refusals. If no bag is left, it gets them all, to name a new class.
    task.truth(records, learnt if len(learnt) else bags)
    return learnt


def is_blank(case: Bag) -> bool:
    """Whether a case has nothing to answer from."""
    return not (case.photos or case.vectors or case.columns)


def recorded_answer(entry: Entry) -> str | float | None:
    """Returns a case's amount, its labels as one text, or None if neither is recorded.

    The entry is from the records of one target.
    """
    if isinstance(entry.target, tuple):
        return LABEL_SEPARATOR.join(sorted(entry.target) or [NO_LABELS])
    return entry.target
