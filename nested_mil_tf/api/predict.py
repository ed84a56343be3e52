"""`predict`: the model, the source and the files, put together."""

from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from nested_mil_tf.inference.interface import Interface
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.keras_settings import own_keras_settings
from nested_mil_tf.prediction.active_learning import ActiveLearner
from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.prediction.prediction_files import PredictionFiles
from nested_mil_tf.prediction.predictions import write_predictions
from nested_mil_tf.prediction.reading import announced, read_for
from nested_mil_tf.reports.review_page.page import ReviewPage, check_page
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from tf_records import storage
from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.records import DESCRIPTION_FILE, Records
from tf_records.sources import SourceOptions
from tf_records.sources.lazy import LazyBags
from tf_records.tables.memory_table import MemoryTable

_MOST_TO_LABEL = 1000


class PredictOptions(NamedTuple):
    explain: bool
    page: str | None
    spot_share: float
    memory: str | None
    label_next: int | None


def run_prediction(
    choice: ModelChoice,
    source: str | MemoryTable,
    options: SourceOptions,
    out: str,
    predict_options: PredictOptions,
) -> None:
    files, count = PredictionFiles(out, predict_options.explain), predict_options.label_next
    files.check()
    if predict_options.page is not None:
        check_page(predict_options.page, files.out)
    if count is not None and not 1 <= count <= _MOST_TO_LABEL:
        raise InputError(f"--label_next={count} is out of range. Give 1 to {_MOST_TO_LABEL:,}.")
    if isinstance(source, str) and storage.exists(storage.join(source, DESCRIPTION_FILE)):
        if options != SourceOptions() or predict_options.memory or choice.precision != "float32":
            raise InputError(
                f"{source} holds records, so --memory, --precision and the flags that read a "
                "source have no effect. Remove them."
            )
        with own_keras_settings():  # Records are read with TensorFlow, whatever the model.
            served, read = _unlabelled(Records(source), choice)
        earlier = EarlierPhotos(choice.photo_index, served.card.copy_threshold)
    else:
        served = choice.open()
        read = announced(read_for(Interface.from_card(served.card), source, options))
        earlier = EarlierPhotos(
            choice.photo_index, served.card.copy_threshold, predict_options.memory
        )
    to_label = ActiveLearner(served.card, count, predict_options.spot_share) if count else None
    with earlier, ExitStack() as opened:
        on_case = None
        if predict_options.page:
            page = ReviewPage(
                predict_options.page, served, read, predict_options.explain or bool(count)
            )
            on_case = opened.enter_context(page).add
        write_predictions(
            served, read, files, earlier, predict_options.spot_share, on_case, to_label
        )


def _unlabelled(records: Records, choice: ModelChoice) -> tuple[Served, Source]:
    bags = np.flatnonzero([not (own.has_target or own.further) for own in records.entries])
    if not len(bags):
        raise InputError(
            f"Every case in {records.folder} is labelled. Give --source new cases, or score these "
            "with `evaluate`."
        )

    data = records.description
    cases = LazyBags(lambda: map(records.whole, bags.tolist()), len(bags))
    names = tuple(data.feature_names)
    source = Source(
        data.source, cases, data.method, data.task, feature_names=names, is_prepared=True
    )
    return choice.open_for_stored(records, bags), source
