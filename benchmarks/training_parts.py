"""The product's records, trials and steps, opened up so that one part can be timed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

import nested_mil_tf as mil
from benchmarks.manifests import write_manifest
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods.member import build_member
from nested_mil_tf.runs.run_folder import CHECKPOINT_FILE
from nested_mil_tf.train_loop.board import Board
from nested_mil_tf.train_loop.checkpoint import Checkpoint
from nested_mil_tf.train_loop.network import KerasNetwork
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.steps import Steps
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.workspace import Workspace
from tf_records.bag import SPLITS
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.records import Records


def records_of(photos: pd.DataFrame, scratch: Path) -> Records:
    """Writes the rows as `scratch`/manifest.csv, and returns the records made from that."""
    mil.records(write_manifest(photos, scratch / "manifest.csv"), scratch / "records")
    return Records(str(scratch / "records"))


def open_trial(records: Records, config: ModelConfig, scratch: Path) -> tuple[KerasNetwork, Trial]:
    """Returns an untrained network, and a trial that trains on every bag and holds none out."""
    bags = records.labelled(*SPLITS)
    no_bags = bags[:0]
    workspace = Workspace(records, bags)
    checkpoint = Checkpoint(str(scratch / CHECKPOINT_FILE))
    board = Board(str(scratch / "board"))
    trial = Trial(config, workspace.encoder(config), workspace, bags, no_bags, checkpoint, board)
    member = build_member(config, trial.encoder, workspace.task, records.schema.sub_bags)
    return member.network, trial


def take_steps(steps: Steps, phase: Phase, batches: Iterable[tuple[BatchPlan, Any]]) -> None:
    """Takes a training step on each batch, and waits until the last has been computed."""
    sums = [steps.run(batch, phase.graph_of(plan), rate_factor=1.0) for plan, batch in batches]
    steps.read(sums[-1])
