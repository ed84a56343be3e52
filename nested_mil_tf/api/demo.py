"""The demo: every command in turn, on houses whose class needs two sides and a column."""

import logging
import os
import shlex
from pathlib import Path
from typing import Any

from nested_mil_tf.api import commands
from nested_mil_tf.options import TrainOptions
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.sources import SourceOptions

_log = logging.getLogger(__name__)
DEMO_FOLDER = "nested-mil-demo"
# An empty file that shows a folder to be an earlier demo's, which may be written over.
_MARKER_FILE = ".nested-mil-demo"
_HOUSES = 400
_NEW_HOUSES = 40
_COPIES = 3
_TRAINING: dict[str, Any] = {
    "recipe": "quick",
    "backbone": "small_cnn",
    "epochs": 10,
    "target_accuracy": 0.9,
}


def demo(out: commands.PathLike = DEMO_FOLDER) -> dict[str, Any]:
    """Renders toy houses, runs every command on them with no download, and returns the metrics."""
    from tf_records.rendering.demo_objects import (
        CASES_FILE,
        INPUT_COLUMNS,
        plant_copies,
        write_demo_manifest,
    )

    folder = os.fspath(out)
    if storage.names_in(folder) and _MARKER_FILE not in storage.names_in(folder):
        raise InputError(f"{folder} is not empty, and not the demo's. Give --out a new folder.")
    os.makedirs(folder, exist_ok=True)
    Path(folder, _MARKER_FILE).touch()
    data = os.path.join(folder, "data")
    records = os.path.join(folder, "records")
    run = os.path.join(folder, "run")
    model = os.path.join(folder, "model")
    predictions = os.path.join(folder, "predictions.csv")
    page = os.path.join(folder, "review.html")

    _log.info("Rendering %d houses from three sides, with photos and views missing.", _HOUSES)
    manifest = write_demo_manifest(data, _HOUSES)
    cases = os.path.join(data, CASES_FILE)
    _show_command(
        "records", source=manifest, cases=cases, input_columns=",".join(INPUT_COLUMNS), out=records
    )
    commands.records(manifest, records, SourceOptions(cases=cases, input_columns=INPUT_COLUMNS))
    _show_command("inspect", records=records)
    _log.info("%s", commands.inspect(records))
    _show_command("train", records=records, run=run, **_TRAINING)
    commands.train(records, run, TrainOptions(**_TRAINING))
    _show_command("evaluate", run=run)
    metrics = commands.evaluate(run)

    _log.info(
        "\nRendering %d new houses, of which %d reuse an earlier one's photo.", _NEW_HOUSES, _COPIES
    )
    new = write_demo_manifest(os.path.join(folder, "new"), _NEW_HOUSES, seed=1, stem="new")
    trained = [entry.id for entry in Records(records).entries if entry.split == "train"]
    plant_copies(manifest, trained[:_COPIES], new)
    cases = os.path.join(folder, "new", CASES_FILE)
    _show_command("predict", run=run, source=new, cases=cases, out=predictions, page=page)
    commands.predict(new, predictions, SourceOptions(cases=cases), run=run, page=page)
    _show_command("export", run=run, out=model)
    commands.export(run, model)
    _log.info("\nNow open %s and %s", os.path.join(run, "report.html"), page)
    return metrics


def _show_command(command: str, **flags: object) -> None:
    """Logs the command line that would do what the demo does next."""
    words = ["nested-mil", command, *(f"--{name}={value}" for name, value in flags.items())]
    _log.info("\n$ %s", shlex.join(words))
