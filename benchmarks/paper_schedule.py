"""Pretraining, Phase 1 and Phase 2, with and without the work that the product spares itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.bench import Bench
from benchmarks.manifests import read_manifest, some_bags
from benchmarks.rows import Row
from benchmarks.timing import timed
from benchmarks.training_parts import records_of
from nested_mil_tf import TrainOptions
from nested_mil_tf.backbones import blocks, catalogue
from nested_mil_tf.design import Design
from nested_mil_tf.methods.nested import phases
from nested_mil_tf.methods.nested.design import NestedDesign
from nested_mil_tf.methods.nested.tower_inputs import TowerInputs
from nested_mil_tf.search.defaults import assignment_for, starting_design
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.training.workspace import Workspace
from tf_records.layouts import Layout, epoch_layouts


def run(bench: Bench) -> list[Row]:
    photos = read_manifest(bench.shapes)
    # On so few bags, tracing the graphs of rare configurations would outweigh the training.
    views = photos.groupby("bag_id")["sub_bag"].transform("nunique")
    chosen = some_bags(photos[views == views.max()], bench.size(112, smoke=8))
    records = records_of(chosen.assign(split="train"), bench.scratch)
    options = TrainOptions(
        recipe="paper",
        backbone=bench.size("resnet18", smoke=catalogue.SMALL_CNN),
        image_size=bench.size(64, smoke=16),
        epochs=bench.size(None, smoke=1),
    )
    design = starting_design(assignment_for(records, options), bench.precision)
    assert isinstance(design, NestedDesign)
    fold = records.labelled("train"), records.labelled("validation")

    def seconds(name: str, design: Design) -> float:
        workspace = Workspace(records, np.concatenate(fold))
        workspace.encoder(design)  # Loads the backbone before the clock starts.
        return timed(lambda: TrialRunner(workspace, str(bench.scratch)).run(name, design, fold))[0]

    ours = seconds("ours", design)
    with _nothing_spared():
        literal = seconds("literal", replace(design, fill="reproduction"))
    return [
        Row(
            work="The whole paper schedule",
            against="filled slots, no caching, no folding",
            ours=ours,
            peer=literal,
            unit="s",
            lower_wins=True,
            at_least=5,
            sizes=f"{design.backbone} at {design.image_size} px, {design.epochs} epochs, "
            f"{len(records.entries)} bags with every view, {records.row_count} photos",
        )
    ]


@contextmanager
def _nothing_spared() -> Iterator[None]:
    """Copies go through the towers, locked layers run on every step, and batch norm stays."""

    def unmerged_layouts(*arguments: Any, **options: Any) -> list[Layout]:
        return [_unmerged(layout) for layout in epoch_layouts(*arguments, **options)]

    with (
        mock.patch.object(phases, "epoch_layouts", unmerged_layouts),
        mock.patch.object(TowerInputs, "_can_store", return_value=False),
        mock.patch.object(blocks, "fold_batch_norm", lambda model: model),
    ):
        yield


def _unmerged(layout: Layout) -> Layout:
    filled = layout.slots >= 0
    named, slots = layout.slots[filled], layout.slots.copy()
    slots[filled] = np.arange(len(named))
    return Layout(layout.bags, slots, layout.rows[named], layout.crops[named])
