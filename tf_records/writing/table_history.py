"""What each table last said of a case, so that saying it again undoes no later correction.

The records' indexes hold every value that changed a case. Beside each append's index is a small
file that names its table, and lists what that said of corrected cases without changing them.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tf_records import storage
from tf_records.bag import Bag
from tf_records.records import TABLE_FILE, Records, added_name
from tf_records.reviews import is_from_the_page
from tf_records.sources.options import SourceOptions
from tf_records.sources.remembered_flags import fitting_flags
from tf_records.tables.memory_table import MemoryTable, located
from tf_records.writing.merging import FactKey, Facts, facts, merged, target_facts, without_facts

# In place of a path. Browsers save each copy of reviewed.csv under another name.
_REVIEWS, _RUNNING_DATAFRAME, _UNKNOWN = "the review page", "a running DataFrame", ""


class _Stage(NamedTuple):
    """The first source of the records, or one append."""

    table: str
    content: str = ""
    """A digest of all that the table said."""
    without_effect: dict[str, dict[str, str]] | None = None
    """By case id and the fact's key, the digest of a value that changed nothing."""


class _Statement(NamedTuple):
    table: str
    value_digest: str
    had_effect: bool


class _Survey(NamedTuple):
    is_review: bool
    is_running_table: bool
    """Most of what it says is about new cases, or is as the records have it."""
    content: str


class TableHistory:
    """Decides which of one source's values are news to the records."""

    def __init__(
        self,
        records: Records,
        bags: Iterable[Bag],
        known: Collection[str],
        path: str | None,
        overwrite: bool,
    ) -> None:
        """`path` is the source's table, if it is a file. With `overwrite`, all its values win."""
        self._records, self._overwrite = records, overwrite
        self._versions = records.versions(known)
        self._stages = _read_stages(records)
        self._survey = _survey(bags, records)
        if self._survey.is_review:
            self._table = _REVIEWS
        elif path:
            self._table = path
        elif self._survey.is_running_table and 2 * len(known) > len(records.entries):
            self._table = _RUNNING_DATAFRAME
        else:
            self._table = _UNKNOWN
        self._without_effect: dict[str, dict[str, str]] = defaultdict(dict)
        self.outdated: dict[str, list[str]] = defaultdict(list)
        """By the kind of fact, the cases for which the source's value did not win."""

    def news_in(self, bag: Bag, stored: Bag) -> Bag:
        """Returns the case without the values that would undo a correction of the `stored` one."""
        versions = self._versions[bag.id]
        came_by_review = is_from_the_page(versions[0][1].metadata)
        if len(versions) == 1 and not (came_by_review or self._survey.is_review):
            return bag
        has_content = bool(bag.instance_sub_bags or bag.captions)
        states = {
            stage: facts(self._records.whole_of(entry) if has_content else entry.bag)
            for stage, entry in versions
        }
        history = self._statements(bag.id, states)
        current, given, outcome = facts(stored), facts(bag), facts(merged(stored, bag))
        targets, outdated = target_facts(bag), set()
        for key in given.keys() & current.keys():
            is_reviewers = came_by_review and key in targets
            if outcome.get(key) != current[key] and not self._overwrite:
                # A reviewer decides targets. The other cells only came along.
                came_along = self._survey.is_review and key not in targets and key[0] != "metadata"
                if came_along or self._is_outdated(given[key], history[key], is_reviewers):
                    outdated.add(key)
            is_disputed = is_reviewers or len(history[key]) > 1
            if is_disputed and (key in outdated or given[key] == current[key]):
                self._without_effect[bag.id][json.dumps(key)] = _digest(given[key])
        for kind in sorted({str(key[0]) for key in outdated}):
            self.outdated[kind].append(bag.id)
        return without_facts(bag, outdated)

    def write(self, folder: str) -> None:
        stage = _Stage(self._table, self._survey.content, self._without_effect)
        storage.write_json(storage.join(folder, TABLE_FILE), stage._asdict())

    def _statements(
        self, case_id: str, states: dict[int, Facts]
    ) -> dict[FactKey, list[_Statement]]:
        """Lists who said what of each fact, in order. `states` has the case after each change."""
        statements: dict[FactKey, list[_Statement]] = defaultdict(list)
        state: Facts = {}
        for number, stage in enumerate(self._stages):
            before, state = state, states.get(number, state)
            without_effect = (stage.without_effect or {}).get(case_id, {})
            for key, value in state.items():
                if value != before.get(key):
                    statements[key].append(_Statement(stage.table, _digest(value), True))
                elif digest := without_effect and without_effect.get(json.dumps(key)):
                    statements[key].append(_Statement(stage.table, digest, False))
        return statements

    def _is_outdated(
        self, value: object, history: Sequence[_Statement], is_reviewers: bool
    ) -> bool:
        # The records know their first source by its file's name alone.
        names = {self._table, os.path.basename(self._table)} - {_UNKNOWN}
        by_this_table = [said for said in history if said.table in names]
        if by_this_table:
            return by_this_table[-1].value_digest == _digest(value)
        if any(stage.content == self._survey.content for stage in self._stages):
            return True
        if self._survey.is_review or not self._survey.is_running_table:
            return False
        # A running table under a new name may be any of the earlier ones.
        if any(said.value_digest == _digest(value) for said in history):
            return True
        # The first that it says of a reviewed case may be older than the review.
        return is_reviewers and all(said.had_effect or said.table == _REVIEWS for said in history)


def table_path(source: str | MemoryTable, options: SourceOptions, records: Records) -> str | None:
    """Returns the file or folder whose values an append gives, or None for a DataFrame."""
    stages = (records.description, *reversed(records.earlier))
    remembered = fitting_flags(located(source), options, [stage.source_flags for stage in stages])
    table = located(options.cases or remembered.get("cases") or source)
    return None if isinstance(table, MemoryTable) else str(table.absolute())


def _survey(bags: Iterable[Bag], records: Records) -> _Survey:
    is_review, content = False, hashlib.sha256()
    said, changed = 0, 0
    for bag in bags:
        is_review |= is_from_the_page(bag.metadata)
        given = facts(replace(bag, photos=(), vectors=()))
        photos = [(photo.sub_bag, photo.name, photo.boxes) for photo in bag.photos]
        content.update(ascii((bag.id, given, photos)).encode())
        said += len(given) + len(photos)
        if bag.id in records.positions:
            stored = facts(records.entries[records.positions[bag.id]].bag)
            changed += sum(stored.get(key) != value for key, value in given.items())
    return _Survey(is_review, 2 * changed < said, content.hexdigest()[:24])


def _read_stages(records: Records) -> list[_Stage]:
    stages = []
    for number, description in enumerate((*records.earlier, records.description)):
        path = storage.join(records.folder, added_name(number, TABLE_FILE))
        if number and storage.exists(path):
            stages.append(_Stage(**storage.read_json(path)))
        else:  # The first source, or an append before version 4.
            name = _UNKNOWN if number else description.source
            stages.append(_Stage(description.source_flags.get("cases", name)))
    return stages


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
