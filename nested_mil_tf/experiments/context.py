"""What an experiment's cells share: records, a starting config, trials, and finished results.

A cell is one figure in a table: the starting config with some changes, trained once for each seed.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.train_loop.placement import Placement
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials.runner import TrialRunner
from tf_records import storage
from tf_records.bag import SPLITS, Bag, Source
from tf_records.records import DESCRIPTION_FILE, Records
from tf_records.schema import Schema
from tf_records.splitting.folds import Fold
from tf_records.writing.writer import write_records

_log = logging.getLogger(__name__)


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
            _log.info("Finished %s", name)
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
        settings = []
        if self.start.backbone:
            settings.append(f"{self.start.backbone} at {self.start.image_size} px")
            if not self.start.fine_tune:
                settings.append("frozen")
        settings.append(f"{self.start.epochs} epochs")
        settings.append("1 seed" if self.seeds == 1 else f"{self.seeds} seeds")
        return (
            f"{self.records.info.source}: {train:,} training, {validation:,} validation and "
            f"{test:,} test bags; {', '.join(settings)}."
        )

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
