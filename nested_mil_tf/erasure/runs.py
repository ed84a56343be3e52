"""Removes cases from a run folder: its index of photos, its held-out scores and its reports."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np

from nested_mil_tf.inference.held_out import drop_held_out
from nested_mil_tf.reports.results import drop_from_folds
from nested_mil_tf.review.reuse.photo_index import PhotoIndex, erase_photos, other_cases_folder
from nested_mil_tf.review.similar_cases import erase_labels
from nested_mil_tf.runs.run_folder import RunFolder, TargetFolder
from nested_mil_tf.runs.seen_cases import SEEN_FILE, ContentById
from nested_mil_tf.train_loop.board import BOARD_FOLDER, PHOTOS_TAG
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.tables.write import drop_rows

# They show cases' photos and cells, and the commands that wrote them can write them again.
_PAGES = ("report.html", "audit.html", "comparison.html")
# By the pattern of a table's name, the positions of the columns that hold ids.
_ID_COLUMNS = {r"audit\.csv": (1, 2), r"comparison\.csv": (0,), r"corrections(-\d+)?\.csv": (0,)}


class RunEraser:
    """Finds some cases in a run, and erases them. As a context manager, it locks the run.

    Attributes:
        records: The run's records as it knew them, or None if they are gone.
        known_ids: The cases that the run holds anything of.
        photo_hashes: The hashes of their photos, or at least the start of each.
        has_learnt_from_them: Whether one of them was trained or chosen on.
    """

    def __init__(self, run: RunFolder, ids: Collection[str]) -> None:
        self.run = run
        self._ids = ids
        self._targets = run.targets  # It refuses a folder that is no run.
        indexes = (run.photo_index, other_cases_folder(run.photo_index))
        self._index_folders = [folder for folder in indexes if PhotoIndex.exists(folder)]

    def __enter__(self) -> Self:
        message = f"Another process is training in {self.run.path}. Wait for it, or stop it."
        with ExitStack() as held:
            held.enter_context(storage.locked(self.run.path, message))
            self._find_cases()
            self._lock = held.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.close()

    def _find_cases(self) -> None:
        """Sets the attributes."""
        self.records: Records | None
        try:
            self.records = self.run.records()
        except InputError:
            self.records = None
        learnt_ids = {case for target in self._targets for case in _seen_cases(target)}
        self.known_ids = learnt_ids.intersection(self._ids)
        self.photo_hashes: set[str] = set()
        if self.records:
            self.known_ids |= self.records.positions.keys() & self._ids
            self.photo_hashes = self.records.photo_hashes_ever(self._ids)
            trained_on = self.records.labelled("train", "validation")
            learnt_ids.update(self.records.entries[bag].id for bag in trained_on)
        self.has_learnt_from_them = not learnt_ids.isdisjoint(self._ids)
        for folder in self._index_folders:
            with PhotoIndex(folder) as index:
                keys = [key for key, case in enumerate(index.cases) if case in self._ids]
                self.known_ids.update(index.cases[key] for key in keys)
                self.photo_hashes.update(f"{index.hash(key):016x}" for key in keys)

    def erase(self) -> None:
        """Removes the cases. Each file is sound before and after, so a kill loses nothing."""
        for name in storage.names_in(self.run.path):
            if name in _PAGES:
                storage.remove(self.run.file(name))
            for pattern, columns in _ID_COLUMNS.items():
                if re.fullmatch(pattern, name):
                    self._clean_table(self.run.file(name), columns)
        bags = self._stored_positions()
        for target in self._targets:
            seen = _seen_cases(target)
            drop_held_out(target, bags, np.array([case in self._ids for case in seen], bool))
            drop_from_folds(target, bags)
            if self.has_learnt_from_them:
                _remove_events_with_photos(target)
            if seen:
                kept = {case: content for case, content in seen.items() if case not in self._ids}
                storage.write_json(target.file(SEEN_FILE), kept)
        erase_labels(self.run.photo_index, self._ids)
        for folder in self._index_folders:
            erase_photos(folder, self._ids)

    def _stored_positions(self) -> np.ndarray:
        """Returns the positions by which the run knows these cases, and any erased before."""
        if self.records is None:
            return np.zeros(0, int)
        revision = self.records.revisions[-1]
        is_wanted = np.array([entry.id in self._ids for entry in self.records.entries], bool)
        return np.array([*revision.stored_positions[is_wanted], *revision.erased_positions], int)

    def _clean_table(self, path: str, id_columns: Sequence[int]) -> None:
        """Removes the rows that name one of the cases."""

        def names_a_case(row: Sequence[str]) -> bool:
            cells = [row[column] for column in id_columns if column < len(row)]
            # A spreadsheet may have saved it again with another separator.
            cells += [re.split(r"[;\t]", cell)[0] for cell in cells]
            return any(cell in self._ids for cell in cells)

        drop_rows(path, names_a_case)


def _remove_events_with_photos(target: TargetFolder) -> None:
    """Removes the TensorBoard files that show training photos, since they don't say whose."""
    for path in list(storage.files_under(target.file(BOARD_FOLDER))):
        if PHOTOS_TAG.encode() in storage.read_bytes(path):
            storage.remove(path)


def _seen_cases(target: TargetFolder) -> ContentById:
    """Returns the cases that a target learnt from, in the records' order, if its run lists them."""
    path = target.file(SEEN_FILE)
    return storage.read_json(path) if storage.exists(path) else {}
