"""Prints a Markdown table of each pretrained backbone's size, and its speed in a finished model.

    python -m benchmarks.backbones MANIFEST

Each is timed on the same photos, from their files to their features, at the size that `quick`
uses. That leaves out the checks for review, which can take longer than a small backbone.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import nested_mil_tf as mil
from benchmarks.manifests import read_manifest, write_manifest
from benchmarks.measuring import median_seconds
from nested_mil_tf.backbones.catalogue import BACKBONES, BackboneSpec
from nested_mil_tf.config import BackbonePrecision

_PHOTOS = 64
_HEADER = (
    "| `--backbone` | Pixels | A model's MB | Photos a second | The same in int8 |\n"
    "| --- | --- | --- | --- | --- |"
)


def main(manifest: Path) -> None:
    """Takes the manifest's first photos, and gives them made-up labels to train on."""
    photos = read_manifest(manifest).head(_PHOTOS)[["bag_id", "path"]]
    labels = photos["bag_id"].factorize()[0] % 2
    print(_HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["NESTED_MIL_CACHE"] = str(folder / "cache")
        source = write_manifest(photos.assign(label=labels), folder / "manifest.csv")
        mil.records(source, folder / "records")
        for spec in BACKBONES:
            if spec.pretrained:
                print("|", " | ".join(_cells(spec, source, folder)), "|", flush=True)


def _cells(spec: BackboneSpec, source: Path, folder: Path) -> list[str]:
    """Trains a model on the backbone, and returns its row."""
    run = folder / spec.name
    options = mil.TrainOptions(recipe="quick", backbone=spec.name, precision="float32")
    mil.train(folder / "records", run, options)
    megabytes = sum(file.stat().st_size for file in (run / "model").rglob("*")) / 1e6

    def photos_a_second(precision: BackbonePrecision) -> str:
        model = mil.load(run, precision=precision)
        (seconds,) = median_seconds(partial(model.embed, source), repeats=3)
        return f"{_PHOTOS / seconds:.0f}"

    in_int8 = photos_a_second("int8") if spec.trains_in_int8 else ""
    size = [f"`{spec.name}`", str(spec.photo_size), f"{megabytes:.0f}"]
    return [*size, photos_a_second("float32"), in_int8]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
