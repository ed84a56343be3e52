"""Training one config on one fold, or solving it on all, and opening the network that results."""

import copy
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.inference.model import StoredMember
from nested_mil_tf.methods import method_named
from nested_mil_tf.methods.member import Member, MemberSpec, build_member, trained_member
from nested_mil_tf.runs.run_folder import CHECKPOINT_FILE
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.train_loop.board import BOARD_FOLDER, Board
from nested_mil_tf.train_loop.checkpoint import Checkpoint, Progress
from nested_mil_tf.train_loop.network import KerasNetwork, Network
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import Scorer, TrialData
from nested_mil_tf.train_loop.workspace import Memo, Workspace
from nested_mil_tf.trials.linear_probe import fit_linear_probe
from tf_records import storage
from tf_records.pipeline.batch_plans import row_plan
from tf_records.splitting.folds import Fold, FoldAssignment

_log = logging.getLogger(__name__)
_SCORES_FILE = "held_out.safetensors"
_SPEC_FILE = "design.json"
_NETWORK_PART = "network"


@dataclass(frozen=True)
class TrialResult:
    """A trained network, and its scores on the bags that it did not learn from."""

    name: str
    """The name of the folder that has its checkpoint, unless it is a linear probe."""
    spec: MemberSpec
    train: np.ndarray
    """The bags that it learnt from."""
    out_of_fold: OutOfFoldScores
    probe: Arrays | None = None
    """The weights of a linear probe, which are kept in memory alone."""

    @property
    def config(self) -> ModelConfig:
        return self.spec.config

    @property
    def held_out(self) -> np.ndarray:
        return self.out_of_fold.bags


class SolvedTrials(NamedTuple):
    """The linear probes of one config."""

    by_fold: list[TrialResult]
    on_all_bags: TrialResult


class OpenedNetwork(NamedTuple):
    """A network with a trial's weights, and the means to feed it bags."""

    network: Network
    data: TrialData


class TrialRunner:
    """Runs trials, each in a folder of its name.

    A finished trial is read back, and an interrupted one goes on from its checkpoint. Both keep the
    config and the encoder that they began with, even if the caller asks for others.
    """

    def __init__(self, workspace: Workspace, folder: str) -> None:
        self.workspace = workspace
        self.records = workspace.records
        self.task = workspace.task
        self._folder = folder
        self._latest_spec: MemberSpec | None = None
        self._across_folds = Memo()
        self._seconds_by_config: dict[str, float] = defaultdict(float)

    @property
    def slowest_config_seconds(self) -> float:
        """Returns the total seconds of the slowest config's trials, not counting its features."""
        return max(self._seconds_by_config.values(), default=0.0)

    def with_workspace(self, workspace: Workspace) -> "TrialRunner":
        """Returns a runner that opens the same trials on other bags or views."""
        return TrialRunner(workspace, self._folder)

    def with_folds(self, folds: FoldAssignment) -> "TrialRunner":
        """Returns a runner with another fold assignment, which shares features and graphs."""
        runner = copy.copy(self)
        runner.workspace = self.workspace.with_folds(folds)
        return runner

    def run(
        self,
        name: str,
        config: ModelConfig,
        fold: Fold,
        continues: str | None = None,
        announce: bool = False,
        like: str | None = None,
    ) -> TrialResult:
        """Trains a network by steps on the fold's first bags, and scores it on the second.

        `continues` names a finished trial whose phases are this one's first, to start from.
        `like` names a trial of the same config on another fold, whose encoder it takes.
        `announce` logs the end of each phase.
        """
        train, held_out = fold
        spec = self._spec(name, config, continues or like)
        scores_path = self._path(name, _SCORES_FILE)
        if not storage.exists(scores_path):
            member, trial = self._build(name, spec, fold, continues)
            is_later_fold = like is not None and len(held_out) > 0
            trial = replace(trial, logs_epochs=not is_later_fold)
            with self._timed(trial):
                for phase in self._fit_phases(name, member, trial):
                    if announce:
                        self._announce(phase, trial)
            scores = TrialData(trial).network_scorer(member.network)(held_out)
            storage.write_arrays(scores_path, {"scores": scores})
        scores = storage.read_arrays(scores_path)["scores"]
        return TrialResult(name, spec, train, OutOfFoldScores(held_out, scores))

    def stepwise(
        self, name: str, config: ModelConfig, fold: Fold, continues: str | None = None
    ) -> Iterator[tuple[str, Member, Trial]]:
        """Trains as `run` does, and after each phase yields its name, the member and the trial.

        After a stop, the phases that were already finished are yielded too. The member then has the
        checkpoint's weights, and not those that it had at the end of that phase.
        """
        member, trial = self._build(name, self._spec(name, config, continues), fold, continues)
        return ((phase, member, trial) for phase in self._fit_phases(name, member, trial))

    def solve(
        self, name: str, config: ModelConfig, folds: Sequence[Fold], bags: np.ndarray
    ) -> SolvedTrials:
        """Solves for a linear probe on each fold, and on all the sorted `bags`.

        It writes nothing. A run that goes on solves again, and finds the same weights.
        """
        spec = MemberSpec(config, self.workspace.encoder(config).plan())
        trial = self._trial(name, spec, (bags, bags[:0]))
        scored_folds = [(train, held_out) for train, held_out in folds if len(held_out)]
        with self._timed(trial):
            fitted = fit_linear_probe(trial, scored_folds)
        by_fold = [
            TrialResult(name, spec, train, fitted.out_of_fold.among(held_out), probe)
            for (train, held_out), probe in zip(scored_folds, fitted.fold_models, strict=True)
        ]
        no_scores = OutOfFoldScores.from_folds([], self.task.outputs)
        on_all_bags = TrialResult(name, spec, bags, no_scores, fitted.model)
        # If no fold holds anything out, the probe of all the bags is the only trial.
        return SolvedTrials(by_fold or [on_all_bags], on_all_bags)

    def opened(self, result: TrialResult) -> OpenedNetwork:
        """Returns the trial's network. It is good until the next trial is run or opened."""
        config = result.config
        fold = (result.train, result.held_out)
        member: Member[Network]
        if method_named(config.method).has_array_form(config):
            trial = self._trial(result.name, result.spec, fold)
            sub_bags = self.records.schema.sub_bags
            weights = self._variables(result)
            member = trained_member(config, trial.encoder, self.task, sub_bags, weights)
        else:
            member, trial = self._build(result.name, result.spec, fold)
        return OpenedNetwork(member.network, TrialData(trial))

    def scorer(self, result: TrialResult) -> Scorer:
        """Returns the trial's scorer. It is good until the next trial is run or opened."""
        network, data = self.opened(result)
        return data.network_scorer(network)

    def encoder(self, result: TrialResult) -> Encoder:
        return self.workspace.encoder(result.config, result.spec.encoder_plan)

    def stored_member(self, result: TrialResult, weight: float) -> StoredMember:
        """Returns the trial's network as a member of a model, without what only training needs."""
        method = method_named(result.config.method)
        config, variables = method.served(result.config, self._variables(result))
        spec = replace(result.spec, config=config)
        return StoredMember(spec, weight, self.workspace.backbone_of(config), variables)

    def history(self, result: TrialResult) -> dict[str, Progress]:
        """Returns each phase's figures, by its name. A linear probe has no phases."""
        if result.probe:
            return {}
        return Checkpoint(self._path(result.name, CHECKPOINT_FILE)).phases

    def _variables(self, result: TrialResult) -> Arrays:
        """Returns the values of the trained network's variables, by name."""
        if result.probe:
            return result.probe
        return Checkpoint(self._path(result.name, CHECKPOINT_FILE)).stored(_NETWORK_PART)

    def _spec(self, name: str, config: ModelConfig, earlier_trial: str | None) -> MemberSpec:
        """Returns the trial's stored spec if it has a checkpoint, or else a new spec for `config`.

        A new one has the encoder of `earlier_trial`, if that is given.
        """
        if storage.exists(self._path(name, CHECKPOINT_FILE)):
            return self._stored_spec(name)
        if earlier_trial:
            return MemberSpec(config, self._stored_spec(earlier_trial).encoder_plan)
        return MemberSpec(config, self.workspace.encoder(config).plan())

    def _stored_spec(self, name: str) -> MemberSpec:
        return MemberSpec.from_json(storage.read_json(self._path(name, _SPEC_FILE)))

    def _trial(
        self, name: str, spec: MemberSpec, fold: Fold, continues: str | None = None
    ) -> Trial:
        """Returns the trial, with any checkpoint read. Writes nothing."""
        workspace = self.workspace
        start_path = self._path(continues, CHECKPOINT_FILE) if continues else None
        checkpoint = Checkpoint(self._path(name, CHECKPOINT_FILE), start_path)
        board = Board(storage.join(self._folder, BOARD_FOLDER, name))
        encoder = workspace.encoder(spec.config, spec.encoder_plan)
        return Trial(spec.config, encoder, workspace, *fold, checkpoint, board)

    def _build(
        self, name: str, spec: MemberSpec, fold: Fold, continues: str | None = None
    ) -> tuple[Member[KerasNetwork], Trial]:
        """Returns the trial and its member in Keras, with the weights of any checkpoint.

        Trials of the same spec in a row share one network and its traced graphs.
        """
        placement = self.workspace.placement
        if spec != self._latest_spec:
            self._latest_spec = spec
            self._across_folds = Memo()
        trial = replace(self._trial(name, spec, fold, continues), across_folds=self._across_folds)

        def new_member() -> Member[KerasNetwork]:
            sub_bags = self.records.schema.sub_bags
            return build_member(spec.config, trial.encoder, self.task, sub_bags, placement.devices)

        with placement.scope():
            member = trial.reused("member", new_member)
        trial.track(_NETWORK_PART, member.network.variables)
        return member, trial

    def _fit_phases(self, name: str, member: Member, trial: Trial) -> Iterator[str]:
        """Writes the trial's spec, then fits the method's phases, and yields each one's name."""
        from nested_mil_tf.train_loop.fit import fit  # It imports TensorFlow.

        spec = MemberSpec(member.config, member.encoder.plan())
        stored_spec = {"format_version": FORMAT_VERSION, **spec.to_json()}
        storage.write_json(self._path(name, _SPEC_FILE), stored_spec)
        with closing(trial.board):
            for phase in method_named(member.config.method).phases(member.network, trial):
                fit(phase, trial)
                yield phase.name

    def _announce(self, phase: str, trial: Trial) -> None:
        """Logs that the phase is over, with any validation figures of the weights that it kept."""
        figures = trial.checkpoint.phases[phase].kept
        outcome = f"validation {self.task.described(figures)}" if figures else "done"
        _log.info("%-14s %s", phase, outcome)

    @contextmanager
    def _timed(self, trial: Trial) -> Iterator[None]:
        """Adds the block's seconds to the config's total, not counting its features."""
        if trial.encoder.frozen:
            # Loading one row makes the features of all, before the clock starts.
            first_row = row_plan(self.workspace.seen_rows(photos_a_view=1)[:1])
            list(self.workspace.instances(trial.encoder)([first_row]))
        began = time.monotonic()
        yield
        self._seconds_by_config[repr(trial.config)] += time.monotonic() - began

    def _path(self, name: str, file: str) -> str:
        return storage.join(self._folder, "trials", name, file)
