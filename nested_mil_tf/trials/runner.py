"""The trial runner, which model search, folds and experiments share."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.inference.model import StoredMember
from nested_mil_tf.methods import method_named
from nested_mil_tf.methods.member import Member, MemberSpec, build_member
from nested_mil_tf.runs.work_folder import CHECKPOINT_FILE
from nested_mil_tf.storage import FORMAT_VERSION, version_1
from nested_mil_tf.train_loop.board import Board
from nested_mil_tf.train_loop.checkpoint import Checkpoint, Progress
from nested_mil_tf.train_loop.fit import fit
from nested_mil_tf.train_loop.network import LinearHeaded, Network
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import Scorer, TrialData
from nested_mil_tf.train_loop.workspace import Memo, Workspace
from nested_mil_tf.trials.linear_probe import fit_linear_probe
from tf_records import storage
from tf_records.pipeline.batch_plans import row_plan
from tf_records.splitting.folds import Fold

_log = logging.getLogger(__name__)
_SCORES_FILE = "held_out.safetensors"
_BLUEPRINT_FILE = "design.json"


@dataclass(frozen=True)
class TrialResult:
    name: str
    blueprint: MemberSpec
    fold: Fold
    scores: np.ndarray
    """Of the fold's held-out bags."""

    @property
    def config(self) -> ModelConfig:
        return self.blueprint.config


class TrialRunner:
    """A trial is known by its name: a finished one is read back, and a broken one goes on.

    Either keeps the blueprint that it began with, whatever design is asked for now.
    """

    def __init__(self, workspace: Workspace, folder: str) -> None:
        self.workspace = workspace
        self.records, self.task = workspace.records, workspace.task
        self._folder = folder
        self._latest: MemberSpec | None = None
        self._across_folds = Memo()
        self.slowest = 0.0
        """The most seconds that the trials of one design took together, beside their features."""
        self._seconds: dict[str, float] = defaultdict(float)

    def run(
        self,
        name: str,
        config: ModelConfig,
        fold: Fold,
        continues: str | None = None,
        announce: bool = False,
        like: str | None = None,
    ) -> TrialResult:
        """`continues` names a finished trial whose phases are this one's first, to start from.
        `like` names one of the same design on another fold, whose encoder it takes."""
        blueprint = self._blueprint(name, config, continues or like)
        path = self._path(name, _SCORES_FILE)
        if not storage.exists(path):
            member, trial = self._open(name, blueprint, fold, continues)
            trial = replace(trial, is_watched=not (like and len(trial.validation)))
            with self._timed(trial):
                for phase in self._fitted(name, member, trial):
                    if announce:
                        kept = trial.checkpoint.phases[phase].kept
                        words = f"validation {self.task.described(kept)}" if kept else "done"
                        _log.info("%-14s %s", phase, words)
            scores = TrialData(trial).network_scorer(member.network)(trial.validation)
            storage.write_arrays(path, {"scores": scores})
        return TrialResult(name, blueprint, fold, storage.read_arrays(path)["scores"])

    def solved(
        self,
        names: Sequence[str],
        config: ModelConfig,
        folds: Sequence[Fold],
        whole: str,
        bags: np.ndarray | None = None,
    ) -> list[TrialResult]:
        """Returns a trial for each fold, and last the one named `whole`.

        That one trains on `bags`, which by default are those of the first fold.
        """
        bags = np.sort(np.concatenate(folds[0]) if bags is None else bags)
        trials = dict(zip([*names, whole], [*folds, (bags, bags[:0])], strict=True))
        if not storage.exists(self._path(whole, _SCORES_FILE)):
            blueprint = MemberSpec(config, self.workspace.encoder(config).plan())
            member, trial = self._open(whole, blueprint, trials[whole])
            network = cast(LinearHeaded, member.network)
            with self._timed(trial):
                fit, agreed = (
                    fit_linear_probe(network, trial, folds),
                    self.workspace.placement.agreed,
                )
            # A fold that holds nothing out has the bags of them all.
            heads = [*(fit.by_fold or [fit.model]), fit.model]
            for (name, (_, held_out)), head in zip(trials.items(), heads, strict=True):
                network.set_head(agreed(head.kernel), agreed(head.bias))
                self._write_blueprint(name, blueprint)
                trial.checkpoint.path = self._path(name, CHECKPOINT_FILE)
                trial.checkpoint.save()
                scores = agreed(fit.scores[np.searchsorted(bags, held_out)])
                storage.write_arrays(self._path(name, _SCORES_FILE), {"scores": scores})
        return [self.run(name, config, fold) for name, fold in trials.items()]

    def stepwise(
        self, name: str, config: ModelConfig, fold: Fold, continues: str | None = None
    ) -> Iterator[tuple[str, Member, Trial]]:
        """Pauses after each phase. On resuming, finished phases pass with the later weights."""
        member, trial = self._open(name, self._blueprint(name, config, continues), fold, continues)
        return ((phase, member, trial) for phase in self._fitted(name, member, trial))

    def remembered(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Held-out scores that take no trial."""
        path = self._path(name, _SCORES_FILE)
        if not storage.exists(path):
            storage.write_arrays(path, {"scores": self.workspace.placement.agreed(compute())})
        return storage.read_arrays(path)["scores"]

    def stored_member(self, result: TrialResult, weight: float) -> StoredMember:
        trained = Checkpoint(self._path(result.name, CHECKPOINT_FILE)).stored("network")
        config, variables = method_named(result.config.method).served(result.config, trained)
        blueprint = replace(result.blueprint, config=config)
        return StoredMember(blueprint, weight, self.workspace.backbone_of(config), variables)

    def encoder(self, result: TrialResult) -> Encoder:
        return self.workspace.encoder(result.config, result.blueprint.encoder_plan)

    def opened(self, result: TrialResult) -> tuple[Network, TrialData]:
        """Good until the next trial is run or opened, since folds share one network."""
        member, trial = self._open(result.name, result.blueprint, result.fold)
        return member.network, TrialData(trial)

    def scorer(self, result: TrialResult) -> Scorer:
        network, data = self.opened(result)
        return data.network_scorer(network)

    def history(self, result: TrialResult) -> dict[str, Progress]:
        return Checkpoint(self._path(result.name, CHECKPOINT_FILE)).phases

    @contextmanager
    def _timed(self, trial: Trial) -> Iterator[None]:
        if trial.encoder.frozen:
            list(
                self.workspace.instances(trial.encoder)([row_plan(self.workspace.seen_rows(1)[:1])])
            )
        began = time.monotonic()
        yield
        self._seconds[config := repr(trial.config)] += time.monotonic() - began
        self.slowest = max(self.slowest, self._seconds[config])

    def _blueprint(self, name: str, config: ModelConfig, earlier: str | None) -> MemberSpec:
        if storage.exists(self._path(name, CHECKPOINT_FILE)):
            return self._stored_blueprint(name)
        if earlier:
            return MemberSpec(config, self._stored_blueprint(earlier).encoder_plan)
        return MemberSpec(config, self.workspace.encoder(config).plan())

    def _stored_blueprint(self, name: str) -> MemberSpec:
        stored = storage.read_json(self._path(name, _BLUEPRINT_FILE))
        if "format_version" not in stored:
            backbone = self.workspace.backbone(
                version_1.backbone_name(stored["backbone"]), stored["image_size"], stored["seed"]
            )
            stored = version_1.blueprint(stored, self.records.description.feature_width, backbone)
        return MemberSpec.from_json(stored)

    def _open(
        self, name: str, blueprint: MemberSpec, fold: Fold, continues: str | None = None
    ) -> tuple[Member, Trial]:
        workspace, config = self.workspace, blueprint.config
        start = continues and self._path(continues, CHECKPOINT_FILE)
        checkpoint = Checkpoint(self._path(name, CHECKPOINT_FILE), start)
        board = Board(storage.join(self._folder, "tensorboard", name))
        if blueprint != self._latest:
            self._latest, self._across_folds = blueprint, Memo()
        encoder = workspace.encoder(config, blueprint.encoder_plan)
        trial = Trial(config, encoder, workspace, *fold, checkpoint, board, self._across_folds)
        sub_bags, devices = self.records.description.sub_bags, workspace.placement.devices
        with workspace.placement.scope():
            member = trial.reused(
                "member", lambda: build_member(config, encoder, self.task, sub_bags, devices)
            )
        trial.track("network", member.network.variables)
        return member, trial

    def _fitted(self, name: str, member: Member, trial: Trial) -> Iterator[str]:
        self._write_blueprint(name, MemberSpec(member.config, member.encoder.plan()))
        with closing(trial.board):
            for phase in method_named(member.config.method).phases(member.network, trial):
                fit(phase, trial)
                yield phase.name

    def _write_blueprint(self, name: str, blueprint: MemberSpec) -> None:
        described = {"format_version": FORMAT_VERSION, **blueprint.to_json()}
        storage.write_json(self._path(name, _BLUEPRINT_FILE), described)

    def _path(self, name: str, file: str) -> str:
        return storage.join(self._folder, "trials", name, file)
