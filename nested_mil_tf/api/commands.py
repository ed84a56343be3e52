"""A function for each command, which checks its arguments and hands over to the library.

Each imports what it needs when it is called, so that `--help` does not wait for TensorFlow.
"""

import importlib.util
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy, Share
from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.keras_settings import default_keras_settings
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.prediction.model_choice import SPOT_SHARE, ModelChoice, checked_spot_share
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.serving.options import ReviewOptions, ServerOptions
from nested_mil_tf.settings import check_choice
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import CONTACT_SHEET_FILE, Records
from tf_records.sources import SourceOptions
from tf_records.sources.options import with_addresses
from tf_records.tables.memory_table import as_table_source

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
OneOrMorePaths = PathLike | Sequence[PathLike]
SourceLike: TypeAlias = "PathLike | pd.DataFrame"
EvaluatedSplit = Literal["test", "validation", "train", "all", "folds"]
Protocol = Literal["every_photo", "paper"]
Experiment = Literal[
    "fills", "fills_uneven", "dropping", "pooling", "slots", "solver", "privileged", "depth"
]
ExportFormat = Literal["saved_model", "lite"]
AveragePrecision = Literal["area", "voc2007"]

STORED_SIZE = 448
STORED_SIZE_FOR_MARKS = 1024
MAX_REJECTED = 0.1
RENDERED_SIZE = 224
SEEDS = 3


def records(
    source: SourceLike,
    out: PathLike,
    options: SourceOptions | None = None,
    *,
    stored_size: int | None = None,
    max_rejected: float = MAX_REJECTED,
    beam_runner: str | None = None,
    beam_options: str = "",
    append: bool = False,
    overwrite: bool = False,
    memory: PathLike | None = None,
) -> None:
    """Turns a manifest, a folder, a feature file or `tfds:NAME` into sharded TFRecords.

    With `beam_runner` the work runs on Apache Beam, which gets the flags in `beam_options`.
    With `append` the source's cases join the records in `out`, and correct those of the same id.
    What would lose a stored case is refused, unless `overwrite` allows it. The source of an
    append may be a memory, for its new decisions. That memory, and `memory`, get the records'
    photos, so that an export finds their reuse.
    """
    if stored_size is not None and stored_size < 16:
        raise InputError(f"--stored_size={stored_size} is too small. Give 16 pixels or more.")
    if not 0 <= max_rejected <= 1:
        raise InputError(f"--max_rejected={max_rejected} is not a share. Give one from 0 to 1.")
    if beam_options and not beam_runner:
        raise InputError("--beam_options has no effect alone. Give --beam_runner too.")
    from nested_mil_tf.api import write_records
    from tf_records.writing.beam_shards import BeamJob

    beam = BeamJob(beam_runner, beam_options) if beam_runner else None
    writing = write_records.WriteOptions(stored_size, max_rejected, beam, overwrite)
    source, options = with_addresses(as_table_source(source), options or SourceOptions())
    write_records.write_or_append(
        source, os.fspath(out), options, writing, append, _optional_path(memory)
    )


def inspect(records: PathLike, *, sheet: PathLike | None = None) -> str:
    """Returns tables of what the records hold, and writes a contact sheet of their photos."""
    from tf_records.inspection.contact_sheet import contact_sheet, is_contact_sheet
    from tf_records.inspection.data_warnings import warnings_of_all_targets
    from tf_records.inspection.summary import summary

    opened = Records(os.fspath(records))
    if sheet and not opened.holds_photos:
        raise InputError(
            f"--sheet={sheet} has no effect: {opened.folder} holds vectors, and no photo to draw. "
            "Leave it out."
        )
    parts = [
        summary(opened),
        *(f"Warning: {warning}" for warning in warnings_of_all_targets(opened)),
    ]
    if opened.holds_photos:
        path = os.fspath(sheet or storage.join(opened.folder, CONTACT_SHEET_FILE))
        if not path.lower().endswith(".png"):
            raise InputError(
                f"--sheet={path} would be a PNG picture. Give a name that ends in .png."
            )
        if storage.exists(path) and not is_contact_sheet(path):
            raise InputError(
                f"{path} exists and is not a contact sheet, so it is left alone. Give --sheet "
                "another name."
            )
        storage.check_writable(path)
        storage.write_bytes(path, contact_sheet(opened))
        parts.append(f"Contact sheet: {path}")
    return "\n\n".join(parts)


@default_keras_settings()
def train(records: PathLike, run: PathLike, options: TrainOptions | None = None) -> None:
    """Trains a model into the folder `run`, or goes on from where that run stopped."""
    from nested_mil_tf.training.train import train_run

    train_run(Records(os.fspath(records)), RunFolder(os.fspath(run)), options or TrainOptions())


@default_keras_settings()
def evaluate(
    run: PathLike,
    *,
    records: PathLike | None = None,
    split: EvaluatedSplit | None = None,
    protocol: Protocol = "every_photo",
    ap: AveragePrecision = "area",
    segments: Sequence[str] = (),
    target_accuracy: Share | None = None,
    costs: PathLike | None = None,
    target_recall: Sequence[str] | None = None,
    review_share: Share | None = None,
    interval_share: Share | None = None,
    tolerance: str | None = None,
    review_above: str | float | None = None,
    precision: BackbonePrecision = "float32",
    out: PathLike | None = None,
) -> dict[str, Any]:
    """Writes metrics.json and report.html into `out` or the run, and returns the metrics.

    `segments` names columns, for each of whose values it gives the figures too.
    """
    check_choice("split", split, EvaluatedSplit)
    check_choice("protocol", protocol, Protocol)
    check_choice("ap", ap, AveragePrecision)
    check_choice("precision", precision, BackbonePrecision)
    policy = ReviewPolicy.from_flags(locals())
    from nested_mil_tf.reports.evaluate.command import evaluate_run

    folder = RunFolder(os.fspath(run))
    opened = Records(os.fspath(records)) if records else folder.records()
    return evaluate_run(
        folder,
        opened,
        split,
        paper_protocol=protocol == "paper",
        eleven_point=ap == "voc2007",
        policy=policy,
        precision=precision,
        segment_columns=_as_list(segments),
        out=_optional_path(out),
    )


@default_keras_settings()
def audit(run: PathLike, *, records: PathLike | None = None) -> dict[str, int]:
    """Looks through every split for wrong labels, reused photos and odd photos.

    Writes audit.csv and audit.html into the run folder, and returns the counts.
    """
    from nested_mil_tf.reports.audit.command import audit_run

    folder = RunFolder(os.fspath(run))
    return audit_run(folder, Records(os.fspath(records)) if records else folder.records())


@default_keras_settings()
def compare(
    run: PathLike,
    new_run: PathLike,
    *,
    records: PathLike | None = None,
    out: PathLike | None = None,
) -> dict[str, Any]:
    """Scores two runs on the test cases that neither was trained on, and returns the figures.

    Writes comparison.html, .csv and .json into `out`, or else into the new run's folder.
    """
    from nested_mil_tf.reports.compare.command import compare_runs

    old = RunFolder(os.fspath(run))
    new = RunFolder(os.fspath(new_run))
    old.settings()  # Refuses a folder that is no run, before the records are read.
    opened = Records(os.fspath(records)) if records else new.records()
    if opened.has_later_revisions:  # Cases that were appended since count too.
        opened = Records(opened.folder)
    return compare_runs(old, new, opened, os.fspath(new_run if out is None else out))


def predict(
    source: SourceLike,
    out: PathLike,
    options: SourceOptions | None = None,
    *,
    run: PathLike | None = None,
    saved_model: PathLike | None = None,
    explain: bool = False,
    target_accuracy: Share | None = None,
    costs: PathLike | None = None,
    target_recall: Sequence[str] | None = None,
    review_share: Share | None = None,
    interval_share: Share | None = None,
    tolerance: str | None = None,
    review_above: str | float | None = None,
    precision: BackbonePrecision = "float32",
    page: PathLike | None = None,
    spot_share: float = SPOT_SHARE,
    memory: PathLike | None = None,
    label_next: int | None = None,
) -> None:
    """Writes a row of answers for every bag of `source`, from a run folder or from an export.

    `page` names an HTML file on which a person can review the flagged cases and spot checks.
    With `label_next`, it holds that number of cases instead: those whose labels would teach most.
    """
    policy = ReviewPolicy.from_flags(locals())
    choice = ModelChoice(run, saved_model, policy, precision)
    from nested_mil_tf.api.predict import PredictOptions, run_prediction

    predict_options = PredictOptions(
        explain=explain,
        page=_optional_path(page),
        spot_share=checked_spot_share(spot_share),
        memory=_optional_path(memory),
        label_next=label_next,
    )
    with choice.settings():
        run_prediction(
            choice,
            as_table_source(source),
            options or SourceOptions(),
            os.fspath(out),
            predict_options,
        )


@default_keras_settings()
def embed(
    source: SourceLike,
    out: PathLike,
    options: SourceOptions | None = None,
    *,
    run: PathLike,
    by_photo: bool = False,
    precision: BackbonePrecision = "float32",
) -> None:
    """Writes a Parquet file with the features of each case of `source`, or of each photo."""
    choice = ModelChoice(run, precision=precision)
    from nested_mil_tf.api.predict import run_embedding

    run_embedding(
        choice, as_table_source(source), options or SourceOptions(), os.fspath(out), by_photo
    )


def history(memory: PathLike, out: PathLike, bag_ids: Sequence[str] = ()) -> None:
    """Writes a table of every answer and decision in a memory, or of those about `bag_ids`."""
    from nested_mil_tf.review.memory.database import Database
    from nested_mil_tf.review.memory.history import write_history

    with Database.existing(os.fspath(memory)) as database:
        count = write_history(database, os.fspath(out), _as_list(bag_ids))
    _log.info("Wrote %s: %d answers and decisions.", os.fspath(out), count)


def forget(
    memory: OneOrMorePaths = (),
    bag_ids: Sequence[str] = (),
    *,
    records: OneOrMorePaths = (),
    run: OneOrMorePaths = (),
) -> None:
    """Erases these cases from memories, records and runs, and their features from the cache."""
    folders = [
        [os.path.expanduser(path) for path in _as_list(given)] for given in (records, run, memory)
    ]
    if not any(folders):
        raise InputError("Give --records, --run or --memory: where to forget the cases.")
    if not bag_ids:
        raise InputError("--bag_ids is needed: the cases to forget.")
    from nested_mil_tf.erasure.command import forget_cases

    forget_cases(_as_list(bag_ids), *folders)


@default_keras_settings()
def export(
    run: PathLike,
    out: PathLike,
    *,
    target_accuracy: Share | None = None,
    costs: PathLike | None = None,
    target_recall: Sequence[str] | None = None,
    review_share: Share | None = None,
    interval_share: Share | None = None,
    tolerance: str | None = None,
    review_above: str | float | None = None,
    precision: BackbonePrecision = "float32",
    format: ExportFormat = "saved_model",
) -> str:
    """Writes the model as the next numbered folder in `out`, and returns that folder."""
    policy = ReviewPolicy.from_flags(locals())
    from nested_mil_tf.exports.folder import check_destination
    from nested_mil_tf.exports.lite import export_lite, export_lite_in_int8
    from nested_mil_tf.exports.saved_model import check_shareable, export_saved_model
    from nested_mil_tf.inference.policy_changes import model_with_policy

    check_choice("precision", precision, BackbonePrecision)
    check_choice("format", format, ExportFormat)
    folder = RunFolder(os.fspath(run))
    out = os.fspath(out)
    check_destination(out)
    model = model_with_policy(folder, policy)
    check_shareable(model, folder)
    if format == "lite" and precision == "float32":
        path = export_lite(model, folder, out)
    elif format == "lite" and precision == "int8":
        path = export_lite_in_int8(model, folder, policy, out)
    elif format == "saved_model" and precision != "int8":
        path = export_saved_model(model, out, precision)
    else:
        raise InputError(f"--precision={precision} is not for --format={format}. Remove one.")
    _log.info("Wrote %s", path)
    if any(target.calibration.rule.flags_everything for target in model.targets):
        _log.warning(
            "This model sends every case to a person, since its held-out cases could not show "
            "what was asked of it. Its report says what would help."
        )
    return path


def serve(choice: ModelChoice, options: ServerOptions) -> None:
    """Answers over HTTP until the process is told to stop."""
    _check_has_server_extra("serve")
    from nested_mil_tf.serving.server import run_server

    with choice.settings():
        run_server(choice, options)


def review(options: ReviewOptions) -> None:
    """Serves a memory's queue to reviewers until the process is told to stop."""
    _check_has_server_extra("review")
    from nested_mil_tf.serving.review_app import run_review

    run_review(options)


def _check_has_server_extra(command: str) -> None:
    needed = ("fastapi", "uvicorn", "python_multipart", "prometheus_client")
    if not all(map(importlib.util.find_spec, needed)):
        raise InputError(
            f"`{command}` needs its extra. Install it: pip install 'nested-mil[serve]'"
        )


def render(
    meshes: PathLike,
    out: PathLike,
    *,
    image_size: int = RENDERED_SIZE,
    min_class_share: float = 0.0,
) -> str:
    """Draws six views of each ModelNet or ShapeNet mesh, and returns their manifest's path."""
    from tf_records.rendering.collection import render_collection

    rendered = render_collection(os.fspath(meshes), os.fspath(out), image_size, min_class_share)
    for note in rendered.notes:
        _log.info("%s", note)
    for warning in rendered.warnings:
        _log.warning("%s", warning)
    return rendered.manifest


@default_keras_settings()
def experiment(
    name: Experiment,
    records: PathLike,
    out: PathLike,
    options: TrainOptions | None = None,
    *,
    seeds: int = SEEDS,
) -> str:
    """Runs one of the papers' tables into the folder `out`, and returns it as Markdown."""
    check_choice("name", name, Experiment)
    from nested_mil_tf.experiments.experiment import run_experiment

    opened = Records(os.fspath(records))
    folder = RunFolder(os.fspath(out), flag="--out")
    return run_experiment(name, opened, folder, options or TrainOptions(), seeds)


@default_keras_settings()
def check_devices(devices: Sequence[str] | None = None) -> bool:
    """Whether these devices give the same results as the CPU, within a tolerance.

    It compares a short training, the solver of the nested paper's neutral instances, a pretrained
    backbone in float32 and in bfloat16, and the answers of a run and of its export.
    """
    from nested_mil_tf.experiments.device_check import device_differences

    used, differences = device_differences(devices)
    _log.info("Against the CPU, on %s:", ", ".join(used))
    for name, difference in differences.items():
        verdict = "agrees" if difference.passes else "DIFFERS"
        _log.info("%s %s: off by %.2g, of an allowed %g.", name, verdict, *difference)
    if not any("GPU" in name for name in used):
        _log.warning("No GPU was checked. docs/scale.md says how to let TensorFlow see one.")
    return all(difference.passes for difference in differences.values())


def _as_list(given: OneOrMorePaths) -> list[str]:
    """Returns one name or path, or several, as a list of texts without repeats."""
    items = [given] if isinstance(given, str | os.PathLike) else given
    return list(dict.fromkeys(os.fspath(item) for item in items))


def _optional_path(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)
