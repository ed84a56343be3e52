"""`predict` and `embed`: the model, the source and the files, put together."""

from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from nested_mil_tf.api.source_notes import log_source_notes, warn_of_left_out
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.keras_settings import default_keras_settings
from nested_mil_tf.prediction.active_learning import ActiveLearner
from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.prediction.prediction_files import PredictionFiles
from nested_mil_tf.prediction.write_predictions import Keeper, check_source, write_predictions
from nested_mil_tf.reports.review_page.page import ReviewPage, check_page
from nested_mil_tf.reports.review_page.recorder import Recorder
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from tf_records import storage
from tf_records.addresses import Address, is_address
from tf_records.bag import LazyBags, Source
from tf_records.errors import InputError
from tf_records.progress import progress
from tf_records.records import DESCRIPTION_FILE, Records
from tf_records.sources import SourceOptions, read_source
from tf_records.sources.manifests.columns import SOURCE_TABLE_SUFFIXES
from tf_records.tables.memory_table import MemoryTable

_MOST_TO_LABEL = 1000


class PredictOptions(NamedTuple):
    """The flags of `predict` that say what to write beside the answers, and what to check."""

    explain: bool
    page: str | None
    spot_share: float
    memory: str | None
    label_next: int | None


def run_prediction(
    choice: ModelChoice,
    source: str | MemoryTable,
    reading: SourceOptions,
    out: str,
    options: PredictOptions,
) -> None:
    """Answers every case of the source, and writes the table `out` and any review page."""
    files = PredictionFiles(out, options.explain)
    _check_outputs(files, options)
    if isinstance(source, str) and _holds_records(source):
        if reading != SourceOptions() or choice.precision != "float32":
            raise InputError(
                f"{source} holds records, so --precision and the flags that read a "
                "source have no effect. Remove them."
            )
        with default_keras_settings():  # Records are read with TensorFlow, whatever the model.
            model, cases = _open_for_unlabelled(Records(source), choice)
    else:
        model = choice.open()
        cases = log_source_notes(read_source(source, reading, model.card))

    with ExitStack() as opened:
        earlier_photos = opened.enter_context(
            EarlierPhotos(choice.photo_index, model.card.copy_threshold, options.memory)
        )
        active_learner = None
        if options.label_next:
            active_learner = ActiveLearner(model.card, options.label_next, options.spot_share)
        earlier_photos.say_if_training_photos_are_lacking(model.card.records_fingerprint)
        keepers: list[Keeper] = []
        if options.memory is not None:
            keepers.append(opened.enter_context(Recorder(options.memory, model.card)).add)
        if options.page:
            keepers.append(opened.enter_context(ReviewPage(options.page, model.card, cases)).add)
        write_predictions(
            model, cases, files, earlier_photos, options.spot_share, keepers, active_learner
        )


def run_embedding(
    choice: ModelChoice, source: str | MemoryTable, reading: SourceOptions, out: str, by_photo: bool
) -> None:
    """Writes the features of every case of the source to the Parquet file `out`."""
    # A light export's environment has no pyarrow.
    from nested_mil_tf.prediction.features import check_out, feature_tables, write_features

    check_out(out)
    if isinstance(source, str) and _holds_records(source):
        if reading != SourceOptions():
            raise InputError(
                f"{source} holds records, so the flags that read a source have no effect. Remove "
                "them."
            )
        records = Records(source)
        bags = np.arange(len(records.entries))
        model = choice.open_for_stored(records, bags, choice.precision)
        cases = _stored_source(records, bags)
    else:
        model = choice.open()
        cases = log_source_notes(read_source(source, reading, model.card))
        warn_of_left_out(cases)
    case_count = check_source(cases, model.card)
    counted = progress(cases.bags, "Embedding", case_count, "cases")
    write_features(feature_tables(model, cases, counted, by_photo), out)


def _holds_records(source: str) -> bool:
    """Whether the source is a records folder. The address of a table is not looked into."""
    if is_address(source):
        address = Address(source)
        suffix = PurePosixPath(address.file_name).suffix.lower()
        is_named_as_table = suffix and suffix in SOURCE_TABLE_SUFFIXES
        if is_named_as_table or address.scheme in ("http", "https", "s3"):
            return False
    return storage.exists(storage.join(source, DESCRIPTION_FILE))


def _check_outputs(files: PredictionFiles, options: PredictOptions) -> None:
    """Refuses, before any work, outputs that can't be written or would replace a user's files."""
    files.check()
    if options.page is not None:
        check_page(options.page, files.out)
    if options.label_next is not None and not 1 <= options.label_next <= _MOST_TO_LABEL:
        raise InputError(
            f"--label_next={options.label_next} is out of range. Give 1 to {_MOST_TO_LABEL:,}."
        )


def _open_for_unlabelled(records: Records, choice: ModelChoice) -> tuple[Served, Source]:
    """Returns the model, which may use cached features, and the records' cases without a target."""
    bags = np.flatnonzero([not entry.has_target for entry in records.entries])
    if not len(bags):
        raise InputError(
            f"Every case in {records.folder} is labelled. Give --source new cases, or score these "
            "with `evaluate`."
        )
    return choice.open_for_stored(records, bags), _stored_source(records, bags)


def _stored_source(records: Records, bags: np.ndarray) -> Source:
    cases = LazyBags(lambda: map(records.read_case, bags.tolist()), len(bags))
    return Source(records.info.source, cases, records.schema, is_prepared=True)
