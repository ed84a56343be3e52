"""Writing the shards on Apache Beam.

The driver stages batches of bags as files, since a pipeline's graph is too small to carry them.
Each attempt at a batch writes into a folder of its own, and last of all a report. The driver keeps
one reported attempt a batch, so a runner may retry or duplicate work freely.
"""

import io
import pickle
import shlex
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from typing import Any

from tf_records import storage
from tf_records.bag import Bag, Split
from tf_records.errors import InputError
from tf_records.photos.prepared_bags import Rejection, prepare_bag
from tf_records.progress import progress
from tf_records.records import Entry
from tf_records.writing.shards import SHARD_BYTES, Written, free_shard_name, write_shards

_TYPICAL_STORED_PHOTO_BYTES = 2**17
_BAGS_FILE, _REPORT_FILE = "bags.pickle", "report.pickle"


class BeamJob:
    """Checks the runner and its options when made, before any work is done."""

    def __init__(self, runner: str, options: str) -> None:
        try:
            import apache_beam as beam
        except ImportError as error:
            raise InputError(
                "--beam_runner needs Apache Beam. Install it with: pip install 'nested-mil[beam]'"
            ) from error
        self._beam: Any = beam
        try:
            self._pipeline = beam.Pipeline(runner, _parsed_options(options))
        except (AttributeError, ImportError, ValueError) as error:
            reason = str(error).rstrip(".")
            raise InputError(
                f"Beam refuses --beam_runner={runner} with --beam_options={options!r} ({reason}). "
                "Correct them; --beam_runner=FnApiRunner runs on this machine with no options."
            ) from error

    def write_shards(
        self, bags: Iterable[Bag], splits: Mapping[str, Split], folder: str, stored_size: int
    ) -> Written:
        """As `shards.write_shards`, from bags that are not yet prepared."""
        # Workers have their own current folder.
        work = storage.join(storage.resolve(folder), "beam")
        batches = []
        shown = progress(bags, "Staging", len(splits), "cases")
        for number, batch in enumerate(_batches(shown, splits)):
            batches.append(storage.join(work, str(number)))
            staged = pickle.dumps((batch, {bag.id: splits[bag.id] for bag in batch}))
            storage.write_bytes(storage.join(batches[-1], _BAGS_FILE), staged)
        self._run(batches, stored_size)
        entries, rejections = _gather(batches, folder)
        storage.remove(work)
        return entries, rejections

    def _run(self, batches: Sequence[str], stored_size: int) -> None:
        beam = self._beam
        try:
            with self._pipeline as pipeline:
                listed = pipeline | "List batches" >> beam.Create(batches, reshuffle=True)
                listed | "Write shards" >> beam.Map(write_batch, stored_size)
        except Exception as error:  # Each runner has its own types of exception.
            raise _failed(repr(error)) from error


def _parsed_options(flags: str) -> Any:
    from apache_beam.options.pipeline_options import PipelineOptions

    # Beam leaves a bad value to argparse, which prints pages of usage and exits.
    with redirect_stderr(io.StringIO()) as printed:
        try:
            options = PipelineOptions(shlex.split(flags))
            options.get_all_options(retain_unknown_options=True)
        except SystemExit:
            raise ValueError(printed.getvalue().rpartition("error: ")[2].strip()) from None
    return options


def write_batch(batch: str, stored_size: int) -> None:
    """A worker's attempt at the staged folder `batch`."""
    bags, splits = pickle.loads(storage.read_bytes(storage.join(batch, _BAGS_FILE)))
    attempt = storage.join(batch, uuid.uuid4().hex)
    storage.make_folder(attempt)
    written = write_shards((prepare_bag(bag, stored_size) for bag in bags), splits, attempt)
    storage.write_bytes(storage.join(attempt, _REPORT_FILE), pickle.dumps(written))


def _batches(bags: Iterable[Bag], splits: Mapping[str, Split]) -> Iterator[list[Bag]]:
    """Each of one split and about a shard's size, so that shards stay few."""
    waiting: dict[Split, list[Bag]] = defaultdict(list)
    sizes: Counter[Split] = Counter()
    for bag in bags:
        split = splits[bag.id]
        waiting[split].append(bag)
        sizes[split] += len(bag.photos) * _TYPICAL_STORED_PHOTO_BYTES
        sizes[split] += sum(part.values.nbytes for part in bag.vectors)
        if sizes[split] >= SHARD_BYTES:
            del sizes[split]
            yield waiting.pop(split)
    yield from waiting.values()


def _gather(batches: Sequence[str], folder: str) -> Written:
    """Moves the shards of one finished attempt at each batch into `folder`."""
    entries, rejections = list[Entry](), list[Rejection]()
    for batch in progress(batches, "Gathering", len(batches), "batches"):
        attempt = _finished_attempt(batch)
        written, rejected = pickle.loads(storage.read_bytes(storage.join(attempt, _REPORT_FILE)))
        names = {}
        for shard, split in {entry.shard: entry.split for entry in written}.items():
            names[shard] = free_shard_name(split, folder)
            storage.move(storage.join(attempt, shard), storage.join(folder, names[shard]))
        entries += [replace(entry, shard=names[entry.shard]) for entry in written]
        rejections += rejected
    return entries, rejections


def _finished_attempt(batch: str) -> str:
    for name in storage.names_in(batch):
        attempt = storage.join(batch, name)
        if name != _BAGS_FILE and storage.exists(storage.join(attempt, _REPORT_FILE)):
            return attempt
    raise _failed(f"no worker finished {batch}")


def _failed(reason: str) -> OSError:
    return OSError(
        f"The Beam job failed ({reason}). Check the runner's log, and that its workers have "
        "nested-mil installed and can write to --out. Then run the same command again."
    )
