"""What each table last said of a case, so that saying it again undoes no later correction.

The records' indexes hold every value that changed a case. Beside each append's index is a small
file that names its table, and lists the corrected values that this table agreed with.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tf_records import storage
from tf_records.bag import Bag
from tf_records.merging import FactKey, Facts, facts, merged, target_facts, without_facts
from tf_records.records import TABLE_FILE, Records, added_name
from tf_records.reviews import PREDICTED_ON, review_in
from tf_records.sources.options import SourceOptions
from tf_records.sources.remembered_flags import fitting_flags
from tf_records.sources.tables.memory_table import MemoryTable, located

_RUNNING_DATAFRAME = "a running DataFrame"


class _Statement(NamedTuple):
    table: str
    value: object


class _Stage(NamedTuple):
    """The first source of the records, or one append."""

    table: str
    agreed: dict[str, list[str]]
    """By case id, the keys of the facts that it gave as the records had them by then."""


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
        self._corrected_kinds, review_day = _survey(bags, records)
        self._agreed: dict[str, list[str]] = defaultdict(list)
        self.outdated: dict[str, list[str]] = defaultdict(list)
        """By the kind of fact, the cases for which the source repeats a corrected value."""
        if review_day:  # Browsers save each copy of one review under another name.
            self._table = f"the review of {review_day}"
        elif path:
            self._table = path
        else:
            self._table = "" if self._corrected_kinds else _RUNNING_DATAFRAME

    def news_in(self, bag: Bag) -> Bag:
        """Returns the case without the values that the table gave before they were corrected."""
        versions = self._versions.get(bag.id)
        if not versions:
            return bag
        is_whole = bool(bag.instance_sub_bags or bag.captions)
        stored = [self._records.whole_of(entry) if is_whole else entry.bag for _, entry in versions]
        states = {stage: facts(case) for (stage, _), case in zip(versions, stored, strict=True)}
        current, given = facts(stored[-1]), facts(bag)
        outcome = facts(merged(stored[-1], bag))
        outdated = set()
        for key, statements in self._statements(bag.id, states).items():
            if key not in given or len(statements) < 2:
                continue
            if given[key] == current.get(key):
                self._agreed[bag.id].append(json.dumps(key))
            elif given[key] == outcome.get(key) and self._is_outdated(bag, key, statements):
                outdated.add(key)
        for kind in sorted({str(key[0]) for key in outdated}):
            self.outdated[kind].append(bag.id)
        return without_facts(bag, outdated)

    def write(self, folder: str) -> None:
        described = {"table": self._table, "agreed": self._agreed}
        storage.write_json(storage.join(folder, TABLE_FILE), described)

    def _statements(
        self, case_id: str, states: dict[int, Facts]
    ) -> dict[FactKey, list[_Statement]]:
        """Lists who said what of each fact, in order. `states` has the case after each change."""
        statements: dict[FactKey, list[_Statement]] = defaultdict(list)
        state: Facts = {}
        for number, stage in enumerate(self._stages):
            before, state = state, states.get(number, state)
            agreed = stage.agreed.get(case_id, ())
            for key, value in state.items():
                if value != before.get(key) or (agreed and json.dumps(key) in agreed):
                    statements[key].append(_Statement(stage.table, value))
        return statements

    def _is_outdated(self, bag: Bag, key: FactKey, statements: Sequence[_Statement]) -> bool:
        if self._overwrite:
            return False
        value = facts(bag)[key]
        # The records know their first source by its file's name alone.
        names = {self._table, os.path.basename(self._table)} - {""}
        if by_this_table := [said for said in statements if said.table in names]:
            return by_this_table[-1].value == value
        # Under a new name, a running table is told from corrections by mostly changing nothing.
        if review_in(bag.metadata):
            is_correction = key in target_facts(bag)
        else:
            is_correction = key[0] in self._corrected_kinds
        return not is_correction and any(said.value == value for said in statements)


def table_path(source: str | MemoryTable, options: SourceOptions, records: Records) -> str | None:
    """Returns the file or folder whose values an append gives, or None for a DataFrame."""
    stages = (records.description, *reversed(records.earlier))
    remembered = fitting_flags(located(source), options, [stage.source_flags for stage in stages])
    table = located(options.cases or remembered.get("cases") or source)
    return None if isinstance(table, MemoryTable) else str(table.absolute())


def _survey(bags: Iterable[Bag], records: Records) -> tuple[set[object], str | None]:
    """Returns the kinds of fact that the source mostly contradicts, and the day of its review."""
    given, contradicted = Counter[object](), Counter[object]()
    review_day = None
    for bag in bags:
        position = records.positions.get(bag.id)
        stored = {} if position is None else facts(records.entries[position].bag)
        for key, value in facts(replace(bag, photos=(), vectors=())).items():
            given[key[0]] += 1
            contradicted[key[0]] += stored.get(key, value) != value
        if review_in(bag.metadata):
            review_day = bag.metadata.get(PREDICTED_ON)
    return {kind for kind in given if 2 * contradicted[kind] > given[kind]}, review_day


def _read_stages(records: Records) -> list[_Stage]:
    stages = []
    for number, description in enumerate((*records.earlier, records.description)):
        path = storage.join(records.folder, added_name(number, TABLE_FILE))
        if number and storage.exists(path):
            stages.append(_Stage(**storage.read_json(path)))
        else:  # The first source, or an append before version 4.
            name = "" if number else description.source
            stages.append(_Stage(description.source_flags.get("cases", name), {}))
    return stages
