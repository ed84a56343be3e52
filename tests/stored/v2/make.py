"""Made what README.md lists. It runs only with commit 9d5747d on PYTHONPATH.

In a folder that holds version 1's `presets/resnet`, `python make.py [NAME...]` makes them.
"""

import csv
import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.training.steps import Steps
from tf_records.records import Records

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}
SPLITS = ["test"] * 12 + ["validation"] * 18 + ["train"] * 54
FIRST_APPENDED, CORRECTED = 72, (3, 40, 75)
SCRATCH = Path("scratch")

COLUMNS = {"input_columns": ("km", "make", "day", "notes")}
AMOUNT, ORDERED = {"value_column": "cost"}, {"class_order": tuple(COLOURS)}
RESNET = {"backbone": "presets/resnet", "image_size": 64}
# The input, the task, how the source is read, and how the model is trained.
EXAMPLES = {
    "photos_one_label": ("photos", "one_label", COLUMNS, RESNET),
    "photos_several_labels": ("photos", "several_labels", {}, RESNET | {"model": "miml"}),
    "photos_ordered": ("photos", "ordered", ORDERED, RESNET),
    "photos_amount": ("photos", "amount", COLUMNS | AMOUNT, RESNET),
    "vectors_one_label": ("vectors", "one_label", {}, {"model": "nested"}),
    "vectors_several_labels": ("vectors", "several_labels", COLUMNS, {"filters": 16}),
    "vectors_ordered": ("vectors", "ordered", ORDERED, {"filters": 16}),
    "vectors_amount": ("vectors", "amount", AMOUNT, {}),
    "small_marks": ("photos", "one_label", {}, RESNET | {"region_side": 96}),
    "search": ("photos", "one_label", {}, RESNET | {"recipe": "auto", "time_budget": 2}),
    "stopped_quick": ("vectors", "one_label", {}, {"model": "nested", "head_width": 8}),
}


def facts(case, task, random):
    """The target and the columns, which tell a little of it, as a German office types them."""
    kind = case % 3
    labels = [list(COLOURS)[kind]] + [list(COLOURS)[kind - 1]] * (
        task == "several_labels" and case % 2
    )
    hint = kind if random.random() < 0.6 else random.integers(3)
    columns = {
        "km": f"{random.normal(5 + 2 * hint, 1):.3f}" + ",5" * (case % 2),
        "make": ["Škoda", "Fiat", "02134"][hint] if case % 7 else "",
        "day": f"{1 + 7 * case % 28:02d}/{1 + (4 * hint + case % 4):02d}/2025",
        "notes": f"{['hit a post', 'hail on the roof', 'rolled back'][hint]} near gate {case % 11}",
    }
    cost = round(100 * 3**kind * random.lognormal(0, 0.2))
    return labels, {"cost": cost} if task == "amount" else {"label": "|".join(labels)}, columns


def photo_rows(case, labels, random):
    """Most cases lack a view, and some photos have no tag."""
    counts = [(1, 1), (2, 1), (1, 0), (0, 2), (1, 2)][case % 5]
    for view, count in zip(("front", "side"), counts, strict=True):
        for number in range(count):
            pixels = np.kron(random.normal(128, 20, (6, 8, 1)), np.ones((4, 4, 3)))
            pixels[:4] = 240 if view == "front" else 15
            for at, label in enumerate(labels):
                pixels[6:22, 16 * at : 16 * at + 16] = random.normal(COLOURS[label], 35)
            path = f"{case}_{len(view)}{number}.png"
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(SCRATCH / path)
            yield {"sub_bag": "" if (case + number) % 6 == 1 else view, "path": path}


def vector_rows(case, labels, random):
    values = random.normal(size=(3 + case % 3, 5))
    for at, label in enumerate(labels):
        values[at, list(COLOURS).index(label)] += 5
    for vector in values * [1, 5, 0.2, 30, 2]:
        yield {f"f{column}": f"{value:.2f}" for column, value in enumerate(vector)}


def source_rows(kind, task, has_columns):
    random = np.random.default_rng(0)
    for case, split in enumerate(SPLITS):
        labels, target, columns = facts(case, task, random)
        shared = {"bag_id": f"{case:02d}", "split": split, **target}
        for row in (photo_rows if kind == "photos" else vector_rows)(case, labels, random):
            yield shared | row | (columns if has_columns else {})


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_cases(folder, rows):
    """The test cases, and with photos one more that reuses a training case's."""
    cases = [row for row in rows if row["split"] == "test"]
    if "path" in rows[0]:
        cases += [row | {"bag_id": "copy"} for row in rows if row["bag_id"] == "50"]
        folder.mkdir(parents=True, exist_ok=True)
        for row in cases:
            shutil.copy(SCRATCH / row["path"], folder)
    else:  # It would be taken for a feature.
        cases = [{name: row[name] for name in row if name != "cost"} for row in cases]
    return write_rows(folder / "cases.csv", cases)


def make(name):
    kind, task, reading, flags = EXAMPLES[name]
    folder, source = Path(name), Path("sources", name)
    run, records = folder / "run", source / "records"
    rows = list(source_rows(kind, task, "input_columns" in reading))
    first = [row for row in rows if int(row["bag_id"]) < FIRST_APPENDED]
    mil.records(write_rows(SCRATCH / "first.csv", first), records, mil.SourceOptions(**reading))
    mil.records(write_rows(SCRATCH / "week.csv", rows[len(first) :]), records, append=True)

    shared = {"recipe": "quick", "precision": "float32", "epochs": 12, "learning_rate": 0.02}
    # A target that so few cases can show, so that some answers are flagged and some are not.
    target = {} if task == "amount" else {"target_accuracy": 0.7}
    options = mil.TrainOptions(**shared | target | flags)
    if name.startswith("stopped"):
        train_until(records, run, options, step=20)
        run = shutil.copytree(run, folder / "resumed")
    mil.train(records, run, options)
    cases = write_cases(source, rows)
    mil.predict(cases, folder / "predictions.csv", run=run, explain=True)
    if name.startswith(kind):
        export = mil.export(run, folder / "saved_model")
        mil.predict(cases, folder / "exported.csv", saved_model=export, explain=True)
    mil.evaluate(run, split="test")
    (run / "metrics.json").rename(folder / "metrics.json")

    # After the run, which must go on opening the records as it knew them.
    changed = {"cost": 123} if task == "amount" else {"label": "green"}
    again = [row | changed for row in rows if int(row["bag_id"]) in CORRECTED]
    mil.records(write_rows(SCRATCH / "again.csv", again), records, append=True)
    write_contents(records)
    tidy(folder)


def make_broken_records():
    """As an append with one missing photo left them."""
    rows, records = list(source_rows("photos", "one_label", False)), Path("broken/records")
    first = [row for row in rows if 30 <= int(row["bag_id"]) < 40]
    week = [row for row in rows if 40 <= int(row["bag_id"]) < 50]
    mil.records(write_rows(SCRATCH / "first.csv", first), records)
    week[0]["path"] = "missing.png"
    with suppress(StopIteration):
        mil.records(write_rows(SCRATCH / "week.csv", week), records, append=True)
    write_contents(records)


def write_contents(records):
    kept = ("id", "labels", "value", "split", "counts", "photo_hashes", "columns")
    entries = [asdict(entry) for entry in Records(str(records)).entries]
    lines = [json.dumps({key: entry[key] for key in kept}) + "\n" for entry in entries]
    (records.parent / "contents.jsonl").write_text("".join(lines))


def train_until(records, run, options, step):
    taken, take_step = [], Steps.run

    def counting(self, *arguments):
        taken.append(None)
        if len(taken) == step:
            os.kill(os.getpid(), signal.SIGINT)
        return take_step(self, *arguments)

    with mock.patch.object(Steps, "run", counting), suppress(KeyboardInterrupt):
        mil.train(records, run, options)
    assert not (run / "training.json").exists(), "The run ended before its stop."


def tidy(folder):
    """Removes what names this machine, and what no test reads."""
    for name in ("resumed", "predictions.regions", "exported.regions", "run/tensorboard"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in ("run/.lock", "run/report.html"):
        (folder / name).unlink(missing_ok=True)
    started = json.loads((folder / "run/run.json").read_text())
    del started["records"]["paths"][1:]
    (folder / "run/run.json").write_text(json.dumps(started, indent=1) + "\n")


if __name__ == "__main__":
    SCRATCH.mkdir()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NESTED_MIL_CACHE"] = cache
        for name in sys.argv[1:] or ["broken", *EXAMPLES]:
            make_broken_records() if name == "broken" else make(name)
    shutil.rmtree(SCRATCH)
