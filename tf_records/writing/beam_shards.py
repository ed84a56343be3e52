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
from tf_records.photos.fetched_photos import with_photos_fetched
from tf_records.photos.prepared_bags import prepare_bag
from tf_records.progress import progress
from tf_records.writing.shards import SHARD_BYTES, Written, free_shard_name, write_shards

_TYPICAL_STORED_PHOTO_BYTES = 2**17
_BAGS_FILE = "bags.pickle"
_REPORT_FILE = "report.pickle"


class BeamJob:
    """One run of a Beam pipeline that prepares photos and writes shards."""

    def __init__(self, runner: str, options: str) -> None:
        """Raises InputError for a bad runner or options at once, before any work is done."""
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
        """Does what `shards.write_shards` does, for bags whose photos are not yet prepared."""
        # An absolute path, since a worker's current folder is another.
        staging = storage.join(storage.resolve(folder), "beam")
        batch_folders = []
        shown = progress(bags, "Staging", len(splits), "cases")
        for number, batch in enumerate(_batches(shown, splits)):
            batch_folder = storage.join(staging, str(number))
            batch_splits = {bag.id: splits[bag.id] for bag in batch}
            staged = pickle.dumps((batch, batch_splits))
            storage.write_bytes(storage.join(batch_folder, _BAGS_FILE), staged)
            batch_folders.append(batch_folder)
        self._run(batch_folders, stored_size)
        written = _gather(batch_folders, folder)
        storage.remove(staging)
        return written

    def _run(self, batch_folders: Sequence[str], stored_size: int) -> None:
        """Runs `write_batch` on each staged folder, and waits for the job to end."""
        beam = self._beam
        try:
            with self._pipeline as pipeline:
                listed = pipeline | "List batches" >> beam.Create(batch_folders, reshuffle=True)
                listed | "Write shards" >> beam.Map(write_batch, stored_size)
        except Exception as error:  # Each runner has its own types of exception.
            raise _job_error(repr(error)) from error


def _parsed_options(flags: str) -> Any:
    """Returns Beam's PipelineOptions for --beam_options. Raises ValueError for a bad one."""
    from apache_beam.options.pipeline_options import PipelineOptions

    # Beam leaves a bad value to argparse, which prints pages of usage and exits.
    with redirect_stderr(io.StringIO()) as printed:
        try:
            options = PipelineOptions(shlex.split(flags))
            # Beam parses lazily, and this makes it check every value at once.
            options.get_all_options(retain_unknown_options=True)
        except SystemExit:
            raise ValueError(printed.getvalue().rpartition("error: ")[2].strip()) from None
    return options


def write_batch(batch_folder: str, stored_size: int) -> None:
    """Writes a staged batch's shards into a new folder inside it. A worker runs this."""
    bags, splits = pickle.loads(storage.read_bytes(storage.join(batch_folder, _BAGS_FILE)))
    attempt = storage.join(batch_folder, uuid.uuid4().hex)
    storage.make_folder(attempt)
    prepared = (prepare_bag(bag, stored_size) for bag in with_photos_fetched(bags))
    written = write_shards(prepared, splits, attempt)
    storage.write_bytes(storage.join(attempt, _REPORT_FILE), pickle.dumps(written))


def _batches(bags: Iterable[Bag], splits: Mapping[str, Split]) -> Iterator[list[Bag]]:
    """Yields batches that are each of one split and about a shard's size, so shards stay few."""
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


def _gather(batch_folders: Sequence[str], folder: str) -> Written:
    """Moves the shards of one finished attempt at each batch into `folder`."""
    gathered = Written([], [])
    for batch_folder in progress(batch_folders, "Gathering", len(batch_folders), "batches"):
        attempt = _finished_attempt(batch_folder)
        entries, rejections = pickle.loads(storage.read_bytes(storage.join(attempt, _REPORT_FILE)))
        shard_splits = {entry.shard: entry.split for entry in entries}
        new_names = {}
        for shard, split in shard_splits.items():
            new_names[shard] = free_shard_name(split, folder)
            storage.move(storage.join(attempt, shard), storage.join(folder, new_names[shard]))
        gathered.entries.extend(replace(entry, shard=new_names[entry.shard]) for entry in entries)
        gathered.rejections.extend(rejections)
    return gathered


def _finished_attempt(batch_folder: str) -> str:
    """Returns the folder of an attempt at this batch that wrote its report."""
    for name in storage.names_in(batch_folder):
        attempt = storage.join(batch_folder, name)
        if name != _BAGS_FILE and storage.exists(storage.join(attempt, _REPORT_FILE)):
            return attempt
    raise _job_error(f"no worker finished {batch_folder}")


def _job_error(reason: str) -> OSError:
    """Returns the error for a job that did not finish."""
    return OSError(
        f"The Beam job failed ({reason}). Check the runner's log, and that its workers have "
        "nested-mil installed and can write to --out. Then run the same command again."
    )
