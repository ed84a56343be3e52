"""The synthetic cases and random presets behind the stored examples.

The classes overlap on purpose: a model that is sure of every answer hides a change in its scores.
"""

import csv
import shutil
from pathlib import Path

import keras
import keras_hub
import numpy as np
from PIL import Image

import nested_mil_tf as mil

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}
SPLITS = ["test"] * 12 + ["validation"] * 24 + ["train"] * 48
SCRATCH = Path("scratch")


def make_inputs():
    _presets()
    _views("views", list(COLOURS))
    _views("two_classes", ["red", "green"])
    _marks()
    _vectors()
    shutil.rmtree(SCRATCH)


def _presets():
    keras.utils.set_random_seed(0)
    resnet = _resnet(6, filters=[6, 8, 10, 12], blocks=[1, 1, 2, 1], strides=[1, 2, 2, 2])
    dinov2 = keras_hub.models.DINOV2Backbone(
        patch_size=14,
        num_layers=2,
        hidden_dim=12,
        num_heads=2,
        intermediate_dim=24,
        image_shape=(56, 56, 3),
        position_embedding_shape=(56, 56, 3),
    )
    # As initialised, the transformer's layers would barely change the patches' embeddings.
    for weight in dinov2.encoder.weights:
        if weight.name == "kernel":
            weight.assign(weight.numpy() * 0.3 / weight.numpy().std())
    # For fine-tuning: with AVX-512, oneDNN corrupts memory in the gradient of a strided 1x1
    # convolution that has only a few channels.
    tunable = _resnet(16, filters=[16, 16], blocks=[1, 1], strides=[2, 2])
    random = np.random.default_rng(0)
    for name, model in (("resnet", resnet), ("dinov2", dinov2), ("tunable", tunable)):
        # Fresh biases and norms are all zeros or ones, and could be mixed up unnoticed.
        for weight in model.weights:
            values = weight.numpy()
            if values.ndim == 1 and values.any():
                weight.assign(random.uniform(0.7, 1.3, values.shape))
            elif values.ndim == 1 or not values.any():
                weight.assign(random.normal(0, 0.1, values.shape))
        model.save_to_preset(f"presets/{name}")


def _resnet(stem, filters, blocks, strides):
    """keras-hub insists on 64 filters in the first stack, so that one gets no blocks."""
    return keras_hub.models.ResNetBackbone(
        input_conv_filters=[stem],
        input_conv_kernel_sizes=[7],
        stackwise_num_filters=[64, *filters],
        stackwise_num_blocks=[0, *blocks],
        stackwise_num_strides=[1, *strides],
        block_type="basic_block",
    )


def _views(name, classes):
    """Each view shows the class's colour in its own way, and most cases lack a view."""
    random = np.random.default_rng(1)
    rows = []
    for case, split in enumerate(SPLITS):
        label = classes[case % len(classes)]
        counts = [(1, 1, 1), (2, 1, 0), (1, 0, 0), (0, 1, 2), (1, 2, 0)][case % 5]
        for turn, (view, count) in enumerate(zip(("front", "side", "top"), counts, strict=True)):
            for number in range(count):
                pixels = np.full((24, 32, 3), random.normal(128, 12, 3))
                top, left = random.integers(0, 7, 2)
                colour = np.roll(COLOURS[label], turn if len(classes) > 2 else 0)
                pixels[top : top + 18, left : left + 24] = random.normal(colour, 45)
                path = f"{case}_{view}_{number}.png"
                _save_photo(pixels, name, path, split)
                row = {"bag_id": f"{case:02d}", "sub_bag": view, "path": path}
                rows.append({**row, "label": label, "split": split})
    _write_rows(SCRATCH / name / "manifest.csv", rows)
    _write_rows(Path(f"sources/{name}/cases.csv"), [row for row in rows if row["split"] == "test"])
    mil.records(SCRATCH / name / "manifest.csv", f"sources/{name}/records")


def _marks():
    """Pascal VOC: one or two coloured squares a photo, with their boxes and some proposals."""
    random = np.random.default_rng(2)
    voc = SCRATCH / "marks"
    (voc / "Annotations").mkdir(parents=True)
    (voc / "ImageSets/Main").mkdir(parents=True)
    cases, proposals = [], []
    for case, split in enumerate(SPLITS):
        pixels = np.full((64, 64, 3), random.normal(128, 12, 3))
        path = f"JPEGImages/{case:02d}.jpg"
        labels = random.permutation(list(COLOURS))[: 1 + case % 2]
        objects = ""
        corners = [32 * np.array(divmod(at, 2)) + random.integers(1, 8, 2) for at in range(4)]
        for label, (top, left) in zip(labels, random.permutation(corners), strict=False):
            pixels[top : top + 24, left : left + 24] = random.normal(COLOURS[label], 30)
            box = "".join(f"<{key}>{at}</{key}>" for key, at in _box(top, left).items())
            objects += f"<object><name>{label}</name><bndbox>{box}</bndbox></object>"
        size = "<size><width>64</width><height>64</height></size>"
        (voc / f"Annotations/{case:02d}.xml").write_text(
            f"<annotation><filename>{case:02d}.jpg</filename>{size}{objects}</annotation>"
        )
        _save_photo(pixels, "marks", path, split)
        for top, left in [*corners, *random.integers(0, 40, (case % 3, 2))]:
            proposals.append(
                {"path": path, **_box(top, left), "photo_width": 64, "photo_height": 64}
            )
        if split == "test":
            cases.append({"bag_id": f"{case:02d}", "path": path, "label": "|".join(labels)})
    for split, file in (("train", "train"), ("validation", "val"), ("test", "test")):
        listed = [f"{case:02d}\n" for case, own in enumerate(SPLITS) if own == split]
        (voc / f"ImageSets/Main/{file}.txt").write_text("".join(listed))
    _write_rows(voc / "proposals.csv", proposals)
    _write_rows(Path("sources/marks/cases.csv"), cases)
    kept = [row for row in proposals if row["path"] in {case["path"] for case in cases}]
    _write_rows(Path("sources/marks/proposals.csv"), kept)
    options = mil.SourceOptions(proposals=str(voc / "proposals.csv"))
    mil.records(voc, "sources/marks/records", options)


def _box(top, left):
    return {"xmin": left, "ymin": top, "xmax": left + 24, "ymax": top + 24}


def _vectors():
    """A case's first vector stands out in its class's feature. Each feature has its own unit."""
    random = np.random.default_rng(3)
    rows = []
    for case, split in enumerate(SPLITS):
        values = random.normal(size=(3 + case % 4, 6))
        values[0, case % 3] += 4
        for at, vector in enumerate(values * [1, 5, 0.2, 30, 2, 1] + [0, 40, -1, 100, 3, 7]):
            row = {"bag_id": f"{case:02d}", "sub_bag": ("left", "right")[(case + at) % 2]}
            features = {f"f{column}": f"{value:.3f}" for column, value in enumerate(vector)}
            rows.append({**row, "label": list(COLOURS)[case % 3], "split": split, **features})
    _write_rows(SCRATCH / "vectors.csv", rows)
    _write_rows(Path("sources/vectors/cases.csv"), [row for row in rows if row["split"] == "test"])
    mil.records(SCRATCH / "vectors.csv", "sources/vectors/records")


def _save_photo(pixels, source, path, split):
    """Only the test cases' photos are kept: the records hold the others."""
    for folder in [SCRATCH, Path("sources")] if split == "test" else [SCRATCH]:
        file = folder / source / path
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file)


def _write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
