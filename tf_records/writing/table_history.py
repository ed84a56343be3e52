"""What each table last said of a case, so that saying it again undoes no later correction.

A running table is one that a user keeps adding rows to, and appends whole, week after week. In
between they correct single cases from other tables, which leaves the running table's old values
outdated. The records' indexes hold every value that changed a case. Beside each append's index,
table.json names its table, and lists what that said of corrected cases without changing them.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tf_records import storage
from tf_records.addresses import Address
from tf_records.bag import Bag, Source
from tf_records.records import Records
from tf_records.records.revisions import TABLE_FILE, revision_file
from tf_records.reviews import is_from_review_page
from tf_records.sources.options import SourceOptions
from tf_records.sources.remembered_flags import applicable_flags
from tf_records.tables.memory_table import MemoryTable, expand_path
from tf_records.writing.facts import Fact, Facts, fact_name, facts, without_facts
from tf_records.writing.merging import merged

# These take the place of a table's path. Browsers save each reviewed.csv under another name.
_REVIEW_PAGE = "the review page"
_RUNNING_DATAFRAME = "a running DataFrame"
_UNKNOWN_TABLE = ""


@dataclass(frozen=True)
class _TableLog:
    """The content of table.json: which table a revision came from, and what that said."""

    table: str
    content: str = ""
    """A digest of all that the table said."""
    without_effect: dict[str, dict[str, str]] = field(default_factory=dict)
    """The digest of each value that changed nothing, by case id and the fact as JSON."""


class _Statement(NamedTuple):
    """A value that one table gave for one fact of a case."""

    table: str
    value_digest: str
    had_effect: bool


class _TableTraits(NamedTuple):
    """What a source looks like as a whole."""

    is_review: bool
    is_running_table: bool
    """Whether most of what it says is about new cases, or is as the records have it."""
    content: str
    """A digest of all that it says."""


class TableHistory:
    """Decides which of one source's values are news to the records, and which are outdated.

    Attributes:
        outdated: The ids of the cases for which a value did not win, by the fact's name.
    """

    def __init__(
        self,
        records: Records,
        source: Source,
        stored_ids: Collection[str],
        path: str | None,
        overwrite: bool,
    ) -> None:
        """Reads what earlier tables said.

        Args:
            records: The records before the append.
            source: What is being appended.
            stored_ids: The ids in the source that the records have.
            path: The source's table, if that is a file.
            overwrite: Whether all the source's values win, even outdated ones.
        """
        self._records = records
        self._schema = source.schema
        self._overwrite = overwrite
        self._entry_history = records.entry_history(stored_ids)
        self._earlier_logs = _read_logs(records)
        self._traits = _traits_of(source.bags, records)
        repeats_most_cases = 2 * len(stored_ids) > len(records.entries)
        if self._traits.is_review:
            self._table = _REVIEW_PAGE
        elif path:
            self._table = path
        elif self._traits.is_running_table and repeats_most_cases:
            self._table = _RUNNING_DATAFRAME
        else:
            self._table = _UNKNOWN_TABLE
        self._without_effect: dict[str, dict[str, str]] = defaultdict(dict)
        self.outdated: dict[str, list[str]] = defaultdict(list)

    def without_outdated(self, bag: Bag, stored: Bag) -> Bag:
        """Returns the case without the values that would undo a correction of the `stored` one.

        Also notes what the source said of the case, for `outdated` and for `write`.
        """
        entries = self._entry_history[bag.id]
        came_by_review = is_from_review_page(entries[min(entries)].metadata)
        # A case that was never corrected or reviewed has nothing to protect.
        if len(entries) == 1 and not (came_by_review or self._traits.is_review):
            return bag
        facts_by_revision = {
            number: facts(self._records.read_entry(entry) if bag.has_content else entry.bag)
            for number, entry in entries.items()
        }
        statements = self._statements(bag.id, facts_by_revision)
        current = facts(stored)
        given = facts(bag)
        if_accepted = facts(merged(stored, bag))
        outdated = set()
        for fact in given.keys() & current.keys():
            is_reviewed_target = came_by_review and fact.kind == "target"
            is_contested = if_accepted.get(fact) != current[fact] and not self._overwrite
            if is_contested and self._is_outdated(
                fact, given[fact], statements[fact], is_reviewed_target
            ):
                outdated.add(fact)
            has_no_effect = fact in outdated or given[fact] == current[fact]
            # The index won't show that this table said so, and a later append may need to know.
            if has_no_effect and (is_reviewed_target or len(statements[fact]) > 1):
                self._without_effect[bag.id][json.dumps(fact)] = _digest(given[fact])
        for name in sorted({fact_name(fact, self._schema) for fact in outdated}):
            self.outdated[name].append(bag.id)
        return without_facts(bag, outdated)

    def write(self, folder: str) -> None:
        """Writes this append's table.json."""
        log = _TableLog(self._table, self._traits.content, dict(self._without_effect))
        storage.write_json(storage.join(folder, TABLE_FILE), storage.to_json(log))

    def _statements(
        self, case_id: str, facts_by_revision: Mapping[int, Facts]
    ) -> dict[Fact, list[_Statement]]:
        """Returns what each table said of each fact of a case, the oldest first.

        `facts_by_revision` has the case as it was after each revision that changed it.
        """
        statements: dict[Fact, list[_Statement]] = defaultdict(list)
        before: Facts = {}
        for number, log in enumerate(self._earlier_logs):
            after = facts_by_revision.get(number, before)
            without_effect = log.without_effect.get(case_id)
            for fact, value in after.items():
                if value != before.get(fact):
                    statements[fact].append(_Statement(log.table, _digest(value), had_effect=True))
                elif without_effect and (digest := without_effect.get(json.dumps(fact))):
                    statements[fact].append(_Statement(log.table, digest, had_effect=False))
            before = after
        return statements

    def _is_outdated(
        self, fact: Fact, value: object, statements: Sequence[_Statement], is_reviewed_target: bool
    ) -> bool:
        """Whether the source's `value`, which is not the stored one, is or may be the older.

        `statements` are what earlier tables said of the fact, the oldest first.
        `is_reviewed_target` says that the fact is a target of a case that came by a review.
        """
        if self._traits.is_review and fact.kind not in ("target", "metadata"):
            return True  # A reviewer decides targets. The other cells only came along.
        # The records know their first source by its file's name alone.
        names = {self._table, os.path.basename(self._table)} - {_UNKNOWN_TABLE}
        by_this_table = [statement for statement in statements if statement.table in names]
        if by_this_table:
            # If the table only repeats what it said last, the stored value came later.
            return by_this_table[-1].value_digest == _digest(value)
        # The very same content was appended before, under another name.
        if any(log.content == self._traits.content for log in self._earlier_logs):
            return True
        # A review or a table of corrections is meant to change values.
        if self._traits.is_review or not self._traits.is_running_table:
            return False
        # A running table under a new name may be any of the earlier ones.
        if any(statement.value_digest == _digest(value) for statement in statements):
            return True
        # If no table but the review page has repeated or contested a reviewed target, this is the
        # first that the running table says of it, and may have been typed before the review.
        return is_reviewed_target and all(
            statement.had_effect or statement.table == _REVIEW_PAGE for statement in statements
        )


def table_path(source: str | MemoryTable, options: SourceOptions, records: Records) -> str | None:
    """Returns the absolute path by which `TableHistory` knows the same table in a later append.

    It is the file that holds the cases' values: the --cases table if one is given, or is remembered
    from an earlier source of these records and applies to this one. Otherwise it is the source
    itself, a file or a folder. An address is given without its signature. A DataFrame has no path,
    and gives None.
    """
    latest_first = [revision.info.source_flags for revision in reversed(records.revisions)]
    remembered = applicable_flags(expand_path(source), options, latest_first)
    given = options.cases or remembered.get("cases") or source
    if isinstance(given, Address):
        return str(given)
    table = expand_path(given)
    return None if isinstance(table, MemoryTable) else str(table.absolute())


def drop_cases_from_log(path: str, ids: Collection[str]) -> None:
    """Removes these cases from a table.json, if there is one."""
    if storage.exists(path):
        log = storage.from_json(storage.read_json(path), _TableLog, path)
        kept = {case: said for case, said in log.without_effect.items() if case not in ids}
        storage.write_json(path, storage.to_json(replace(log, without_effect=kept)))


def _traits_of(bags: Iterable[Bag], records: Records) -> _TableTraits:
    """Returns whether a source is a review or a running table, and a digest of its content.

    It compares the source with the records' index, and opens no photo.
    """
    is_review = False
    content = hashlib.sha256()
    fact_count = 0
    changed_count = 0
    for bag in bags:
        is_review |= is_from_review_page(bag.metadata)
        given = facts(replace(bag, photos=(), vectors=()))
        photos = [(photo.sub_bag, photo.name, photo.boxes) for photo in bag.photos]
        content.update(ascii((bag.id, given, photos)).encode())
        fact_count += len(given) + len(photos)
        if bag.id in records.positions:
            stored = facts(records.entries[records.positions[bag.id]].bag)
            changed_count += sum(stored.get(fact) != value for fact, value in given.items())
    is_running_table = 2 * changed_count < fact_count
    return _TableTraits(is_review, is_running_table, content.hexdigest()[:24])


def _read_logs(records: Records) -> list[_TableLog]:
    """Returns each revision's table.json.

    The first revision has none, nor may an earlier release's append. Its log then only names the
    table: its --cases, or else the first source's name, or else `_UNKNOWN_TABLE`.
    """
    logs = []
    for number, revision in enumerate(records.revisions):
        path = storage.join(records.folder, revision_file(number, TABLE_FILE))
        if number and storage.exists(path):
            logs.append(storage.from_json(storage.read_json(path), _TableLog, path))
        else:
            source_name = _UNKNOWN_TABLE if number else revision.info.source
            logs.append(_TableLog(revision.info.source_flags.get("cases", source_name)))
    return logs


def _digest(value: object) -> str:
    """Returns a short hash of a fact's value, by which table.json can compare it without a copy."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
