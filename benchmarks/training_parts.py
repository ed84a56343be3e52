"""The product's records, trials and steps, opened up so that one part can be timed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

import nested_mil_tf
from benchmarks.manifests import write_manifest
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods.member import build_member
from nested_mil_tf.runs.work_folder import CHECKPOINT_FILE
from nested_mil_tf.train_loop.board import Board
from nested_mil_tf.train_loop.checkpoint import Checkpoint
from nested_mil_tf.train_loop.network import Network
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.steps import Steps
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.workspace import Workspace
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.records import Records


def records_of(photos: pd.DataFrame, scratch: Path) -> Records:
    nested_mil_tf.records(write_manifest(photos, scratch / "manifest.csv"), scratch / "records")
    return Records(str(scratch / "records"))


def open_trial(records: Records, config: ModelConfig, scratch: Path) -> tuple[Network, Trial]:
    """An untrained network, and a trial that trains on every bag."""
    bags = records.labelled("train", "validation", "test")
    checkpoint, board = Checkpoint(str(scratch / CHECKPOINT_FILE)), Board(str(scratch / "board"))
    workspace = Workspace(records, bags)
    trial = Trial(config, workspace.encoder(config), workspace, bags, bags[:0], checkpoint, board)
    member = build_member(config, trial.encoder, workspace.task, records.description.sub_bags)
    return member.network, trial


def take_steps(steps: Steps, phase: Phase, batches: Iterable[tuple[BatchPlan, Any]]) -> None:
    sums = [steps.run(batch, phase.graph_of(layout), rate_factor=1.0) for layout, batch in batches]
    steps.read(sums[-1])
