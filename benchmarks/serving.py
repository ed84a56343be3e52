"""Answering bags as they come, against the same model given a photo in every slot."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

import nested_mil_tf
from benchmarks.bench import Bench
from benchmarks.manifests import read_manifest, some_bags
from benchmarks.rows import Row
from benchmarks.timing import median_seconds
from benchmarks.training_parts import records_of
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.serving.answers import answers
from nested_mil_tf.serving.model_files import load_model
from nested_mil_tf.serving.predictor import Predictor
from tf_records.bag import Bag, Photo


def run(bench: Bench) -> list[Row]:
    photos = some_bags(read_manifest(bench.shapes), bench.size(64, smoke=8))
    records, folder = records_of(photos, bench.scratch), bench.scratch / "run"
    # How well the head has learnt changes no timing.
    options = nested_mil_tf.TrainOptions(
        recipe="quick", epochs=1, image_size=bench.size(None, smoke=32)
    )
    nested_mil_tf.train(records.folder, folder, options)
    predictor = Predictor(load_model(RunFolder(str(folder))))
    bags = list(records.read_all(np.arange(len(records.entries))))
    slots = dict(zip(records.description.sub_bags, records.counts.max(axis=0), strict=True))
    filled = [_filled(bag, slots) for bag in bags]
    our_seconds, filled_seconds = median_seconds(
        lambda: list(answers(predictor, bags, explain=False)),
        lambda: list(answers(predictor, filled, explain=False)),
        repeats=bench.repeats,
    )
    design, filled_photos = predictor.members[0].design, sum(len(bag.photos) for bag in filled)
    return [
        Row(
            work="Serving, float32",
            against=f"every slot filled ({filled_photos / records.row_count:.2f} times the photos)",
            ours=len(bags) / our_seconds,
            peer=len(bags) / filled_seconds,
            unit="bags/s",
            at_least=1.35,
            sizes=f"{design.backbone} at {design.image_size} px, {len(bags)} bags",
        )
    ]


def _filled(bag: Bag, slots: Mapping[str, int]) -> Bag:
    """One fixed graph runs an absent view's slots too, so those get the bag's other photos."""
    photos: list[Photo] = []
    for name, count in slots.items():
        own = [photo for photo in bag.photos if photo.sub_bag == name] or bag.photos
        photos += [replace(photo, sub_bag=name) for photo in islice(cycle(own), count)]
    return replace(bag, photos=tuple(photos))
