"""Tiny data sets whose right answers are known, and ways to run commands on them."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import httpx
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nested_mil_tf as mil
from launch.main import main
from nested_mil_tf.runs.run_folder import RunFolder

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
PRICES = {"red": 100, "green": 300, "blue": 900}
FROZEN = {"backbone": "small_cnn", "image_size": 16, "fine_tune": False, "precision": "float32"}
# For cases of feature vectors: a head that is solved, and takes no training steps.
LINEAR_PROBE = {"recipe": "quick", "model": "nested", "head_width": 0}
TOKEN = "sesame"

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")


# Tables.


def write_rows(path, rows):
    """Writes dicts as a CSV file with the first one's keys, and returns its path."""
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def rows_with_full_paths(manifest):
    """Returns a manifest's rows, ready to be written into any other folder."""
    return [row | {"path": manifest.parent / row["path"]} for row in read_rows(manifest)]


def probabilities(path):
    """Returns the [cases, classes] probabilities in a file of predictions."""
    rows = read_rows(path)
    return np.array([[float(row[name]) for name in row if name.startswith("p_")] for row in rows])


# Data sets.


def pixels(path):
    return np.asarray(Image.open(path))


def _save_photo(values, path):
    Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(path)


def claims(folder, bags=60, several_labels=False):
    """Writes photos and their manifest, and returns the manifest's path.

    The front shows the class as a colour, and the side is noise. Every other case has two fronts,
    and every fourth lacks the side. A fifth are for the test, and a fifth for validation.
    """
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for bag in range(bags):
        names = [list(COLOURS)[bag % 3]]
        if several_labels and bag % 2:
            names.append(list(COLOURS)[(bag + 1) % 3])
        colour = np.max([COLOURS[name] for name in names], axis=0)
        views = ["front"] * (1 + bag % 2)
        if bag % 4:
            views.append("side")
        split = {0: "test", 1: "validation"}.get(bag % 5, "train")
        for number, view in enumerate(views):
            path = f"{bag}_{number}.png"
            mean = colour if view == "front" else 128
            _save_photo(random.normal(mean, 25, (20, 24, 3)), folder / path)
            row = {"bag_id": f"{bag:03d}", "sub_bag": view, "path": path, "label": "|".join(names)}
            rows.append({**row, "split": split})
    return write_rows(folder / "manifest.csv", rows)


def priced_claims(folder):
    """Writes `claims` with a price for a label. It is within a tenth of its colour's price."""
    rows = read_rows(claims(folder))
    for row in rows:
        row["price"] = round(PRICES[row.pop("label")] * (1 + np.sin(int(row["bag_id"])) / 10), 2)
    return write_rows(folder / "manifest.csv", rows)


def marked_photos(folder, images=60, spoil_test_annotations=False):
    """Writes a COCO folder: grey photos with coloured squares, each with its box and a caption.

    `spoil_test_annotations` gives the test photos wrong boxes and captions, and the same labels.
    """
    random = np.random.default_rng(0)
    (folder / "annotations").mkdir(parents=True)
    # COCO's ids have gaps.
    ids = {name: 2 * number + 1 for number, name in enumerate(COLOURS)}
    categories = [{"id": ids[name], "name": name} for name in COLOURS]
    for split, count in (("train", images), ("val", images // 4)):
        (folder / split).mkdir()
        is_spoilt = spoil_test_annotations and split == "val"
        listed, boxes, captions = [], [], []
        for image in range(count):
            photo = random.normal(128, 10, (64, 64, 3))
            shown = [list(COLOURS)[number] for number in random.permutation(3)[: 1 + image % 2]]
            for name, quarter in zip(shown, random.permutation(4).tolist(), strict=False):
                y = 32 * (quarter // 2) + 8
                x = 32 * (quarter % 2) + 8
                photo[y : y + 16, x : x + 16] = COLOURS[name]
                box = [0, 0, 9, 9] if is_spoilt else [x, y, 16, 16]
                boxes.append(
                    {"id": len(boxes), "image_id": image, "category_id": ids[name], "bbox": box}
                )
            words = "green" if is_spoilt else " and ".join(shown)
            captions.append({"id": image, "image_id": image, "caption": f"a {words} square"})
            file_name = f"{split}{image}.png"
            _save_photo(photo, folder / split / file_name)
            listed.append({"id": image, "file_name": file_name, "width": 64, "height": 64})
        for kind, annotations in (("instances", boxes), ("captions", captions)):
            content = {"images": listed, "annotations": annotations, "categories": categories}
            (folder / "annotations" / f"{kind}_{split}.json").write_text(json.dumps(content))
    return folder


def word_vectors(path):
    """Writes random vectors for the captions' words in word2vec's text format."""
    random = np.random.default_rng(0)
    words = [*COLOURS, "a", "and", "square"]
    lines = [" ".join([word, *map(str, random.normal(size=4))]) for word in words]
    path.write_text("\n".join([f"{len(words)} 4", *lines]) + "\n")
    return str(path)


def feature_bags(path, bags=60):
    """Writes rows of label, bag and features. The first instance of a positive bag stands out."""
    random = np.random.default_rng(0)
    lines = []
    for bag in range(bags):
        values = random.normal(size=(3 + bag % 3, 5))
        values[0, :2] += 5 * (bag % 2)
        lines += [",".join(map(str, [bag % 2, bag, *(1000 + 50 * row)])) for row in values]
    path.write_text("\n".join(lines) + "\n")
    return path


LABELS_AND_COSTS = mil.SourceOptions(label_column="label", value_column="cost")
LABELLED_COST_COUNT = 240
LABELLED_COST_TEST_COUNT = 40


def labels_and_costs(path, blank_column, blank_count=LABELLED_COST_TEST_COUNT):
    """Writes a table of two features and two targets. Its last cases are for the test.

    The last `blank_count` cases have nothing in `blank_column`. The first case has a wrong label,
    and the second is its copy with the right one.
    """
    random = np.random.default_rng(0)
    rows = []
    for number in range(LABELLED_COST_COUNT):
        x, y = random.normal(size=2) + np.array([4 * (number % 2), 0])
        if number < 2:
            x, y, cost = 5, 0, 500
        else:
            cost = round(300 + 40 * x + random.normal(0, 5), 1)
        is_test = number >= LABELLED_COST_COUNT - LABELLED_COST_TEST_COUNT
        row = {"bag_id": f"c{number:03d}", "x": x, "y": y, "label": ("disc", "box")[number % 2]}
        row |= {"cost": cost, "split": "test" if is_test else "train"}
        if number >= LABELLED_COST_COUNT - blank_count:
            row[blank_column] = ""
        rows.append(row)
    return write_rows(path, rows)


# Running commands.


def manual_example(page, language, containing):
    """Returns the one block of code on a page of the manual that has this text."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


def run_in_this_process(words):
    """Runs the command line, but leaves the loggers to pytest."""
    with mock.patch("launch.binary._start_logging"):
        main(words)


def run_as_printed(command):
    program, *words = shlex.split(command)
    assert program == "nested-mil"
    run_in_this_process(words)


def start(command, environment=None, **flags):
    """Starts a command in a new process."""
    words = []
    for name, value in flags.items():
        text = ",".join(map(str, value)) if isinstance(value, tuple) else value
        words.append(f"--{name}={text}")
    return subprocess.Popen(
        [sys.executable, "-m", f"launch.{command}", *words],
        cwd=ROOT,
        env={**os.environ, **(environment or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Waits for a process, which must succeed, and returns its stdout and stderr."""
    out, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return out, errors


@contextmanager
def serving(command="serve", **flags):
    """Runs a server on a free port of this machine, and yields its `process` and a `client`."""
    process = start(command, {"NESTED_MIL_TOKEN": TOKEN}, port=0, **flags)
    try:
        addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)
        address = next(filter(None, addresses), None)
        assert address, process.stderr.read()
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(
            base_url=address[0], headers=headers, timeout=60, trust_env=False
        ) as client:
            while client.get("/health").status_code == 503:
                time.sleep(0.1)
            yield SimpleNamespace(client=client, process=process)
    finally:
        process.kill()
        process.communicate()


def interrupt_at(monkeypatch, steps, action):
    """Calls `action` as each of these training steps begins, counting on through restarts.

    Returns a list that grows by one item with every step.
    """
    # Tests that only need the tables above should not wait for TensorFlow.
    from nested_mil_tf.train_loop.steps import Steps

    run = Steps.run
    taken = []

    def counted(self, *arguments):
        taken.append(None)
        if len(taken) in steps:
            action()
        return run(self, *arguments)

    monkeypatch.setattr(Steps, "run", counted)
    return taken


def save_review(page, folder):
    """Saves the decisions on a review page that a browser shows, and returns the file."""
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(folder / "reviewed.csv")
    return folder / "reviewed.csv"


# Reading what commands made.


def only_target(run):
    """Returns the `TargetFolder` of a run that has one target."""
    (target,) = RunFolder(str(run)).targets
    return target


def only_model(run):
    """Returns the `TargetModel` of a run that has one target."""
    from nested_mil_tf.inference.model_files import load_model

    (model,) = load_model(RunFolder(str(run))).targets
    return model


def weights(run):
    """Returns all the trained weights of a run's members as one vector."""
    return np.concatenate(
        [
            array.ravel()
            for member in only_model(run).members
            for _, array in sorted(member.variables.items())
        ]
    )


def assert_export_agrees(run, source, folder):
    """Checks that a run's SavedModel gives the run's probabilities."""
    export = mil.export(run, folder / "export")
    mil.predict(source, folder / "run.csv", run=run)
    mil.predict(source, folder / "export.csv", saved_model=export)
    np.testing.assert_allclose(
        probabilities(folder / "export.csv"), probabilities(folder / "run.csv"), atol=1e-4
    )


def assert_lite_agrees(run, source, folder, reading=None, saved_model=None):
    """Checks a run's light export against its SavedModel, in every column and in the evidence.

    A light export draws no regions in whole photos, so those are left out.
    """
    full = mil.load(saved_model or mil.export(run, folder / "whole"))
    lite = mil.load(mil.export(run, folder / "lite", format="lite"))

    expected = full.predict(source, reading).drop(columns="review_rank")
    found = lite.predict(source, reading).drop(columns="review_rank")
    if "value_low" in expected:  # It may lie near zero, so compare its distance from the value.
        for answers in (expected, found):
            answers["value_low"] -= answers["value"]
    # In photos this tiny, a pixel that rounds the other way shows in the answer.
    pd.testing.assert_frame_equal(found, expected, atol=2e-3, rtol=5e-3)

    expected = full.explain(source, reading)
    found = lite.explain(source, reading)
    if "region" not in set(found["kind"]):
        expected = expected[expected["kind"] != "region"].reset_index(drop=True)
    assert len(expected)
    largest_effect = expected["effect"].abs().fillna(1).max()
    pd.testing.assert_frame_equal(found, expected, atol=1e-2 * largest_effect)
