"""What an experiment's cells share: records, a starting design, trials, and finished results."""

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
from tf_records.splitting.folds import Fold
from tf_records.writing.writer import write_records

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bench:
    records: Records
    folder: str
    start: Any
    """The design of the table's method, before a cell's changes."""
    options: TrainOptions
    seeds: int
    placement: Placement

    @cached_property
    def runner(self) -> TrialRunner:
        workspace = Workspace(self.records, self.records.labelled(*SPLITS), self.placement)
        return TrialRunner(workspace, self.folder)

    @property
    def split(self) -> Fold:
        return self.records.labelled("train"), self.records.labelled("validation")

    def configs(self, **changes: Any) -> list[Any]:
        """One for each seed."""
        return [
            replace(self.start, seed=self.start.seed + at, **changes) for at in range(self.seeds)
        ]

    def trial_name(self, config: ModelConfig) -> str:
        """The same for the same design, so that tables share their cells."""
        # Defaults are left out, so that a field added later renames no trial.
        own = {f.name: v for f in fields(config) if (v := getattr(config, f.name)) != f.default}
        own["model"] = config.method
        digest = hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()[:8]
        return f"{config.method}-seed{config.seed}-{digest}"

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        """Computes a result once, however often the experiment is stopped and started."""
        path = self.result_path(name)
        if not storage.exists(path):
            storage.write_json(path, compute())
            _log.info("Finished %s", name)
        return storage.read_json(path)

    def result_path(self, name: str) -> str:
        return storage.join(self.folder, "results", f"{name}.json")

    def with_fewer_photos(self, name: str, kept_rows: Callable[[], Iterable[int]]) -> "Bench":
        """The same experiment on a copy of the records that has only some of the photos."""
        folder = storage.join(self.folder, name)
        path = storage.join(folder, "records")
        if not storage.exists(storage.join(path, DESCRIPTION_FILE)):
            data = self.records.description
            bags = _Thinned(self.records, set(kept_rows()))
            write_records(
                Source(name, bags, data.method, data.task, tuple(data.classes)),
                path,
                data.stored_size,
                0,
            )
        return replace(self, records=Records(path), folder=folder)

    def size(self) -> str:
        train, validation, test = (len(self.records.labelled(split)) for split in SPLITS)
        config = self.start
        frozen = "" if config.fine_tune else "frozen, "
        network = f"{config.backbone} at {config.image_size} px, {frozen}" * bool(config.backbone)
        return (
            f"{self.records.description.source}: {train:,} training, {validation:,} validation and "
            f"{test:,} test bags; {network}"
            f"{config.epochs} epochs, {self.seeds} seed{'s' * (self.seeds > 1)}."
        )


@dataclass(frozen=True)
class _Thinned:
    records: Records
    rows: set[int]

    def __iter__(self) -> Iterator[Bag]:
        for position in self.records.labelled(*SPLITS):
            entry, first = self.records.entries[position], self.records.first_rows[position, 0]
            bag = self.records.read(position)
            photos = tuple(photo for at, photo in enumerate(bag.photos) if first + at in self.rows)
            yield replace(bag, photos=photos, split=entry.split, group=entry.group)
