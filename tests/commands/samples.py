"""Tiny data sets whose right answers are known, and ways to run commands on them."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import nested_mil_tf as mil

ROOT = Path(__file__).parents[2]
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
PRICES = {"red": 100, "green": 300, "blue": 900}
FROZEN = {"backbone": "small_cnn", "image_size": 16, "fine_tune": False, "precision": "float32"}


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def probabilities(path):
    rows = read_rows(path)
    return np.array([[float(row[name]) for name in row if name.startswith("p_")] for row in rows])


def pixels(path):
    return np.asarray(Image.open(path))


def claims(folder, bags=60, several_labels=False):
    """The front shows the class as a colour, and the side is noise. Some bags lack the side."""
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for bag in range(bags):
        names = [list(COLOURS)[bag % 3]]
        if several_labels and bag % 2:
            names.append(list(COLOURS)[(bag + 1) % 3])
        colour = np.max([COLOURS[name] for name in names], axis=0)
        views = ["front"] * (1 + bag % 2) + ["side"] * (bag % 4 > 0)
        for number, view in enumerate(views):
            pixels = random.normal(colour if view == "front" else 128, 25, (20, 24, 3))
            path = f"{bag}_{number}.png"
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path)
            split = "test" if bag % 5 == 0 else "validation" if bag % 5 == 1 else "train"
            row = {"bag_id": f"{bag:03d}", "sub_bag": view, "path": path, "label": "|".join(names)}
            rows.append({**row, "split": split})
    return write_rows(folder / "manifest.csv", rows)


def priced_claims(folder):
    """A price that is within a tenth of its colour's stands in place of the label."""
    rows = read_rows(claims(folder))
    for row in rows:
        row["price"] = round(PRICES[row.pop("label")] * (1 + np.sin(int(row["bag_id"])) / 10), 2)
    return write_rows(folder / "manifest.csv", rows)


def marked_photos(folder, images=60, shift_test_boxes=False):
    """A COCO folder: grey photos with coloured squares, each with its box and a caption."""
    random = np.random.default_rng(0)
    (folder / "annotations").mkdir(parents=True)
    categories = [{"id": 2 * at + 1, "name": name} for at, name in enumerate(COLOURS)]
    for split, count in (("train", images), ("val", images // 4)):
        (folder / split).mkdir()
        listed, boxes, captions = [], [], []
        for image in range(count):
            pixels = random.normal(128, 10, (64, 64, 3))
            shown = random.permutation(3)[: 1 + image % 2]
            for at, corner in zip(shown, random.permutation(4), strict=False):
                y, x = 32 * (corner // 2) + 8, 32 * (corner % 2) + 8
                pixels[y : y + 16, x : x + 16] = list(COLOURS.values())[at]
                box = [0, 0, 9, 9] if shift_test_boxes and split == "val" else [x, y, 16, 16]
                place = {"image_id": image, "category_id": int(2 * at + 1)}
                boxes.append({"id": len(boxes), **place, "bbox": list(map(int, box))})
            words = " and ".join(list(COLOURS)[at] for at in shown)
            words = "green" if shift_test_boxes and split == "val" else words
            captions.append({"id": image, "image_id": image, "caption": f"a {words} square"})
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                folder / split / f"{split}{image}.png"
            )
            listed.append(
                {"id": image, "file_name": f"{split}{image}.png", "width": 64, "height": 64}
            )
        for kind, annotations in (("instances", boxes), ("captions", captions)):
            content = {"images": listed, "annotations": annotations, "categories": categories}
            (folder / "annotations" / f"{kind}_{split}.json").write_text(json.dumps(content))
    return folder


def word_vectors(path):
    random = np.random.default_rng(0)
    words = [*COLOURS, "a", "and", "square"]
    lines = [" ".join([word, *map(str, random.normal(size=4))]) for word in words]
    path.write_text("\n".join([f"{len(words)} 4", *lines]) + "\n")
    return str(path)


def feature_bags(path, bags=60):
    """Label, bag and features: the first instance of a positive bag stands out."""
    random = np.random.default_rng(0)
    lines = []
    for bag in range(bags):
        values = random.normal(size=(3 + bag % 3, 5))
        values[0, :2] += 5 * (bag % 2)
        lines += [",".join(map(str, [bag % 2, bag, *(1000 + 50 * row)])) for row in values]
    path.write_text("\n".join(lines) + "\n")
    return path


def start(command, environment=None, **flags):
    """Starts a binary in its own process."""
    words = [f"--{name}={value}" for name, value in flags.items()]
    return subprocess.Popen(
        [sys.executable, "-m", f"launch.{command}", *words],
        cwd=ROOT,
        env={**os.environ, **(environment or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return out, errors


def assert_lite_agrees(run, source, folder, reading=None, saved_model=None):
    """With the SavedModel, in every column, and all evidence but a whole photo's regions."""
    # In photos this tiny, a pixel that rounds the other way shows in the answer.
    lite = mil.export(run, folder / "lite", format="lite")
    models = mil.load(saved_model or mil.export(run, folder / "whole")), mil.load(lite)
    ours, theirs = (own.predict(source, reading).drop(columns="review_rank") for own in models)
    if "value_low" in ours:  # It may lie near zero, so it is judged by its distance from the value.
        for answers in (ours, theirs):
            answers["value_low"] -= answers["value"]
    pd.testing.assert_frame_equal(theirs, ours, atol=2e-3, rtol=5e-3)
    ours, theirs = (own.explain(source, reading) for own in models)
    if "region" not in set(theirs["kind"]):
        ours = ours[ours["kind"] != "region"].reset_index(drop=True)
    assert len(ours)
    pd.testing.assert_frame_equal(theirs, ours, atol=1e-2 * ours["effect"].abs().fillna(1).max())
