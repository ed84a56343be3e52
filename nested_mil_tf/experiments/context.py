"""What an experiment's cells share: records, a starting config, trials, and finished results.

A cell is one figure in a table: the starting config with some changes, trained once for each seed.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.experiments.table import Table
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.train_loop.placement import Placement
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.cross_validation import inner_split
from nested_mil_tf.trials.runner import TrialRunner
from tf_records import storage
from tf_records.bag import SPLITS, Bag, Source
from tf_records.records import DESCRIPTION_FILE, Records
from tf_records.schema import Schema
from tf_records.splitting.folds import Fold, make_folds
from tf_records.writing.writer import write_records


class Job(NamedTuple):
    """One training, which stores its results. It is quick if they are there already."""

    title: str
    run: Callable[[], object]


class PlannedTable(NamedTuple):
    """A table without values, its trainings, and what then fills it in from their results."""

    table: Table
    jobs: Sequence[Job]
    fill_in: Callable[[], None]


@dataclass(frozen=True)
class ExperimentContext:
    """The data and settings of one `experiment` command, and the folder that it works in."""

    records: Records
    folder: str
    start: Any
    """The `ModelConfig` of the table's method, before a cell's changes."""
    options: TrainOptions
    seeds: int
    """How many times each cell is trained."""
    placement: Placement

    @cached_property
    def runner(self) -> TrialRunner:
        """Returns the one runner of all cells' trials, so that they share their features."""
        workspace = Workspace(self.records, self.records.labelled(*SPLITS), self.placement)
        return TrialRunner(workspace, self.folder)

    @cached_property
    def folds(self) -> list["ExperimentContext"]:
        """Returns the experiment on each fold of --folds, in a sub-folder; or else just this one.

        All labelled cases are dealt, those of the test split too, since no table chooses anything.
        """
        if not self.options.folds:
            return [self]
        records = self.records
        seed = self.start.seed
        folds = make_folds(records, records.labelled(*SPLITS), self.options.folds, seed)
        contexts = []
        for number, (others, test) in enumerate(folds, 1):
            train, validation = inner_split(records, others, seed)
            entries = [replace(entry, split="unused") for entry in records.entries]
            for split, bags in zip(SPLITS, (train, validation, test), strict=True):
                for bag in bags:
                    entries[bag] = replace(entries[bag], split=split)
            contexts.append(
                replace(
                    self,
                    records=records.view(entries=entries),
                    folder=storage.join(self.folder, f"fold{number}"),
                    options=replace(self.options, folds=None),
                )
            )
        return contexts

    def jobs(
        self,
        title: str,
        train: Callable[["ExperimentContext", Any], object],
        configs: Iterable[ModelConfig],
    ) -> list[Job]:
        """Returns a job for each fold and config, which calls `train` with those two."""
        jobs = []
        for config, (number, fold) in product(configs, enumerate(self.folds, 1)):
            in_fold = f", fold {number}" if self.options.folds else ""
            jobs.append(Job(f"{title}, seed {config.seed}{in_fold}", partial(train, fold, config)))
        return jobs

    @property
    def test_bags(self) -> np.ndarray:
        """Returns the cases that any fold is tested on."""
        return np.concatenate([fold.records.labelled("test") for fold in self.folds])

    @property
    def split(self) -> Fold:
        """Returns the training cases and the validation cases."""
        return self.records.labelled("train"), self.records.labelled("validation")

    def configs(self, **changes: Any) -> list[Any]:
        """Returns the starting config with these changes, once for each seed."""
        seeds = range(self.start.seed, self.start.seed + self.seeds)
        return [replace(self.start, seed=seed, **changes) for seed in seeds]

    def trial_name(self, config: ModelConfig) -> str:
        """Returns a name that depends on the config alone, so that tables share their cells."""
        settings = {"model": config.method}
        for setting in fields(config):
            value = getattr(config, setting.name)
            # Defaults are left out, so that a field added later renames no trial.
            if value != setting.default:
                settings[setting.name] = value
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        return f"{config.method}-seed{config.seed}-{digest[:8]}"

    def compute_once(self, name: str, compute: Callable[[], Any]) -> Any:
        """Returns the stored result of this name, which is computed first if there is none.

        So a result is computed once, however often the experiment is stopped and started.
        """
        if not self.has_result(name):
            storage.write_json(self._result_path(name), compute())
        return self.read_result(name)

    def has_result(self, name: str) -> bool:
        return storage.exists(self._result_path(name))

    def read_result(self, name: str) -> Any:
        return storage.read_json(self._result_path(name))

    def with_fewer_photos(
        self, name: str, kept_rows: Callable[[], Iterable[int]]
    ) -> "ExperimentContext":
        """Returns the same experiment on a copy of the records that has only some of the photos.

        It works in the sub-folder `name`. `kept_rows` is called only if the copy is not there yet.
        """
        folder = storage.join(self.folder, name)
        path = storage.join(folder, "records")
        if not storage.exists(storage.join(path, DESCRIPTION_FILE)):
            schema = self.records.schema
            target = replace(schema.target, declared_classes=schema.target.classes)
            bags = _BagsWithFewerPhotos(self.records, set(kept_rows()))
            source = Source(name, bags, Schema(targets=(target,), method=schema.method))
            write_records(source, path, schema.stored_size, max_rejected=0)
        return replace(self, records=Records(path), folder=folder)

    def describe(self) -> str:
        """Returns a sentence on the data and the network, for the note under a table."""
        train, validation, test = (len(self.records.labelled(split)) for split in SPLITS)
        bags = f"{train:,} training, {validation:,} validation and {test:,} test bags"
        if self.options.folds:
            bags = f"{len(self.test_bags):,} test bags, in {len(self.folds)} folds"
        settings = []
        if self.start.backbone:
            settings.append(f"{self.start.backbone} at {self.start.image_size} px")
            if not self.start.fine_tune:
                settings.append("frozen")
        settings.append(f"{self.start.epochs} epochs")
        settings.append("1 seed" if self.seeds == 1 else f"{self.seeds} seeds")
        return f"{self.records.info.source}: {bags}; {', '.join(settings)}."

    def _result_path(self, name: str) -> str:
        return storage.join(self.folder, "results", f"{name}.json")


@dataclass(frozen=True)
class _BagsWithFewerPhotos:
    """The records' labelled cases, with only the photos of `kept_rows`. It can be read again."""

    records: Records
    kept_rows: set[int]

    def __iter__(self) -> Iterator[Bag]:
        for position in self.records.labelled(*SPLITS):
            entry = self.records.entries[position]
            bag = self.records.read(position)
            photo_by_row = enumerate(bag.photos, self.records.first_rows[position, 0])
            photos = tuple(photo for row, photo in photo_by_row if row in self.kept_rows)
            yield replace(bag, photos=photos, split=entry.split, group=entry.group)
