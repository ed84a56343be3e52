"""Applies an appended source to the stored cases that it names again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tf_records.bag import ANNOTATED_TARGET, Bag, LazyBags
from tf_records.photos.prepared_bags import PreparedBag, Rejection, check_size, prepare_bags
from tf_records.progress import progress
from tf_records.records import Entry, Records
from tf_records.schema import Schema
from tf_records.writing.facts import (
    Fact,
    differences,
    fact_name,
    facts,
    target_facts,
    without_facts,
)
from tf_records.writing.merging import is_another_case, merged
from tf_records.writing.review_checks import FalseTargets
from tf_records.writing.shards import ShardWriter
from tf_records.writing.table_history import TableHistory


class Corrections:
    """Merges a source's cases into the stored ones, and keeps count of what that changes.

    Attributes:
        rewritten: The entries of the cases that were written to a new shard.
        reindexed: The entries of the changed cases that stay in their old shard.
        replaced_ids: The cases whose id the source gives to wholly other photos or vectors.
        changed_ids: The other changed cases, by the name of the fact that changed.
        rejections: The source's photos of these cases that can't be used.
        instance_count: The source's usable photos or vectors of these cases.
    """

    def __init__(
        self,
        records: Records,
        source_schema: Schema,
        history: TableHistory,
        false_targets: FalseTargets,
    ) -> None:
        self._records = records
        self._schema = source_schema
        self._history = history
        self._false_targets = false_targets
        self.rewritten: list[Entry] = []
        self.reindexed: list[Entry] = []
        self.replaced_ids: list[str] = []
        self.changed_ids: dict[str, list[str]] = defaultdict(list)
        self.rejections: list[Rejection] = []
        self.instance_count = 0

    @property
    def entries(self) -> list[Entry]:
        """Returns the new entry of every case that changed."""
        return self.rewritten + self.reindexed

    def write(self, bags: LazyBags, folder: str) -> None:
        """Writes the cases that these bags change. A stored photo keeps its bytes."""
        prepared = prepare_bags(bags, self._records.schema.stored_size)
        with ShardWriter(folder) as shards:
            for new in progress(prepared, "Correcting", len(bags), "cases"):
                self.rejections += new.rejections
                self.instance_count += len(new.bag.instance_sub_bags)
                self._correct(new, shards)

    def _correct(self, new: PreparedBag, shards: ShardWriter) -> None:
        """Merges one case into the stored one of its id, and writes it if that changes it."""
        records = self._records
        entry = records.entries[records.positions[new.bag.id]]
        # A table that is appended again and again repeats every case. Where it gives no photos,
        # vectors or captions, the index alone can tell that nothing changed, and no shard is read.
        stored = records.read_entry(entry) if new.bag.has_content else entry.bag
        if new.bag.has_content and is_another_case(stored, new.bag, records.cases_per_photo):
            self.replaced_ids.append(entry.id)
            self.rewritten.append(shards.write(new, entry.split))
            return

        up_to_date = self._history.without_outdated(new.bag, stored)
        corrected = merged(self._without_false_targets(stored), up_to_date)
        changes = differences(facts(stored), facts(corrected))
        if not changes:
            return
        for name in self._names_of(changes):
            self.changed_ids[name].append(entry.id)
        if all(fact.kind == "target" and fact.which != ANNOTATED_TARGET for fact in changes):
            # The shard holds none of these targets, so only the index needs a new entry.
            self.reindexed.append(replace(entry, targets=corrected.targets))
            return

        # The case must be written anew, so its stored instances are needed after all.
        if not new.bag.has_content:
            corrected = merged(self._without_false_targets(records.read_entry(entry)), up_to_date)
        check_size(corrected)
        photo_side = max(new.photo_side, entry.photo_side)
        self.rewritten.append(shards.write(PreparedBag(corrected, (), photo_side), entry.split))

    def _without_false_targets(self, stored: Bag) -> Bag:
        """Returns the stored case without any target that this source shows to be no truth.

        An earlier append may have stored a model's amount, or an answer that was then taken back.
        """
        known = target_facts(stored)
        false_targets = self._false_targets.get(stored.id, {})
        stored_false = {fact for fact, amount in false_targets.items() if known.get(fact) == amount}
        return without_facts(stored, stored_false)

    def _names_of(self, changes: Sequence[Fact]) -> list[str]:
        """Returns what the user is told has changed in a case, each name once."""
        if any(fact.kind in ("photos", "vectors") for fact in changes):
            # A new photo always brings its view, which is not worth a message of its own.
            changes = [fact for fact in changes if fact.kind != "views"]
        return list(dict.fromkeys(fact_name(fact, self._schema) for fact in changes))
