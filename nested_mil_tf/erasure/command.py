"""Checks all that `forget` was given, and then erases the cases from one place after another."""

import logging
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from nested_mil_tf.encoders.cache_files import case_hash, drop_values_of
from nested_mil_tf.erasure.runs import RunEraser
from nested_mil_tf.review.memory import erasing as memory_erasing
from nested_mil_tf.review.memory.database import Database
from nested_mil_tf.runs.run_folder import RECORDS_FOLDER, RunFolder
from nested_mil_tf.storage import cache_folder
from tf_records import storage
from tf_records.errors import InputError, listing
from tf_records.records import DESCRIPTION_FILE, Records
from tf_records.writing import erasing as records_erasing
from tf_records.writing.destination import locked_records

_log = logging.getLogger(__name__)


def forget_cases(
    ids: Sequence[str],
    records_folders: Sequence[str],
    run_folders: Sequence[str],
    memory_folders: Sequence[str],
) -> None:
    """Erases the cases everywhere. If one of them is in none of these places, none is erased."""
    wanted = set(ids)
    runs = [RunFolder(folder) for folder in _each_once(run_folders)]
    with ExitStack() as opened:
        erasers = [opened.enter_context(RunEraser(run, wanted)) for run in runs]
        all_records = [
            opened.enter_context(locked_records(folder))
            for folder in _each_once([*records_folders, *_records_inside(runs)])
        ]
        memories = [opened.enter_context(Database.existing(folder)) for folder in memory_folders]

        found: dict[str, set[str]] = {eraser.run.path: eraser.known_ids for eraser in erasers}
        for records in all_records:
            records_erasing.check_some_case_stays(records, wanted)
            found[records.folder] = records_erasing.known_ids(records, wanted)
        for folder, memory in zip(memory_folders, memories, strict=True):
            found[folder] = memory_erasing.known_ids(memory, wanted)
        if unknown := [case for case in ids if not any(case in known for known in found.values())]:
            raise InputError(
                f"{listing(found, 20)}: there is no case {listing(unknown)}, so none is forgotten."
            )

        # The records go last. They say what to remove from the others, also after a kill.
        photo_hashes = {digest for eraser in erasers for digest in eraser.photo_hashes}
        for records in all_records:
            photo_hashes |= records.photo_hashes_ever(wanted)
        drop_values_of(Path(cache_folder()), {*photo_hashes, *map(case_hash, wanted)})
        for eraser in erasers:
            eraser.erase()
        for memory in memories:
            memory_erasing.erase_cases(memory, wanted)
        for records in all_records:
            records_erasing.erase_cases(records, wanted)

    for place, known in found.items():
        _log.info("%s had %d of the %d cases, and now has none.", place, len(known), len(ids))
    _log_what_stays(erasers, all_records, wanted)


def _each_once(folders: Sequence[str]) -> list[str]:
    """Returns the folders without those that an earlier one names too."""
    by_real_path: dict[str, str] = {}
    for folder in folders:
        by_real_path.setdefault(storage.resolve(folder), folder)
    return list(by_real_path.values())


def _records_inside(runs: Sequence[RunFolder]) -> list[str]:
    """Returns the records that `train --source` wrote into these runs."""
    folders = [run.file(RECORDS_FOLDER) for run in runs]
    return [folder for folder in folders if storage.exists(storage.join(folder, DESCRIPTION_FILE))]


def _log_what_stays(
    erasers: Sequence[RunEraser], all_records: Sequence[Records], ids: Collection[str]
) -> None:
    """Says what still holds something of the cases, and what to do about it."""
    erased_folders = {storage.resolve(records.folder) for records in all_records}
    for eraser in erasers:
        if eraser.has_learnt_from_them:
            _log.warning(
                "The weights of %s and of its exports have learnt from these cases. Only a model "
                "that you train afterwards has not.",
                eraser.run.path,
            )
        if eraser.records is None:
            _log.warning(
                "The records of %s are gone, so its held-out scores, which name no case, all stay.",
                eraser.run.path,
            )
        elif storage.resolve(eraser.records.folder) not in erased_folders and any(
            case in eraser.records.positions for case in ids
        ):
            _log.warning("%s still has them. Give it as --records.", eraser.records.folder)
    for records in all_records:
        erased_hashes = records.photo_hashes_ever(ids)
        sharing = [
            entry.id
            for entry in records.entries
            if entry.id not in ids and not erased_hashes.isdisjoint(entry.photo_hashes)
        ]
        if sharing:
            _log.warning("These cases have one of their photos, and keep it: %s.", listing(sharing))
    if all_records and not erasers:
        _log.warning("A run that was trained on them has small copies of their photos. Give --run.")
    _log.info(
        "Your own tables and photos, and files of predictions or pages elsewhere, still have them. "
        "Appending such a table brings them back."
    )
